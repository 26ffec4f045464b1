"""Networks for any channels, shape and number of items."""

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional

from foldwise.config import load_config
from foldwise.core.errors import InputError
from foldwise.modeling.items import as_volume, inflate
from foldwise.modeling.network import build_network


def recipe_of(images=None, size=32, **model):
    model = {"name": "test_resnet", "pretrained": False} | model
    return load_config(
        {"task": {"images": images or {}}, "model": model, "train": {"image_size": size}}
    ).recipe


def built(images=None, size=32, start=None, **model):
    recipe = recipe_of(images, size, **model)
    return build_network(recipe.model, recipe.input, 2, start=start).eval(), recipe.input.network_shape


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_pretrained_stem_gives_six_channels_what_it_gave_three(name, tmp_path):
    save_file(timm.create_model(name).state_dict(), weights := tmp_path / "weights.safetensors")
    three, six = (built({"channels": n}, [32, 64], name=name, pretrained=weights)[0] for n in (3, 6))
    images = torch.randn(2, 3, 32, 64)
    torch.testing.assert_close(
        six.features(images.repeat(1, 2, 1, 1)), three.features(images), atol=1e-4, rtol=0
    )


@pytest.mark.parametrize("items", ["mean", "3d"])
def test_a_later_run_takes_every_weight_of_an_earlier_one(items):
    first, _ = built({"channels": 6, "items": 4}, items=items)
    second, _ = built({"channels": 6, "items": 4}, items=items, start=first.state_dict())
    torch.testing.assert_close(second.state_dict(), first.state_dict())


@pytest.mark.parametrize(
    ("items", "knows_order"),
    [("mean", False), ("max", False), ("attention", False), ("lstm", True), ("gru", True), ("3d", True)],
)
def test_rows_are_kept_apart_and_only_some_networks_know_the_order(items, knows_order):
    torch.manual_seed(0)
    network, shape = built({"channels": 1, "items": 5}, items=items)
    images = torch.randn(3, *shape) * torch.arange(1.0, 6).view(5, 1, 1, 1) * 20
    features = network.features(images)
    torch.testing.assert_close(network.features(images[1:2]), features[1:2], atol=1e-4, rtol=1e-4)
    reordered = network.features(images[:, [2, 0, 4, 1, 3]])
    assert torch.allclose(reordered, features, atol=1e-5, rtol=1e-4) != knows_order


def test_an_inflated_network_is_the_one_that_3d_layers_make():
    spec = recipe_of({"channels": 2, "items": 9}, [20, 12]).input
    flat = nn.Sequential(
        nn.Conv2d(2, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2, 2, 0, True)
    )
    inflate(flat, spec, "flat", pretrained=False)
    images = torch.randn(3, *spec.network_shape)
    deep = functional.conv3d(images.transpose(1, 2), flat[0].weight3d.view(4, 2, 3, 3, 3), flat[0].bias, 2, 1)
    deep = functional.avg_pool3d(functional.max_pool3d(nn.BatchNorm3d(4)(deep), 3, 2, 1), 2, 2, 0, True)
    torch.testing.assert_close(flat.train()(as_volume(images, tall=True)), deep.flatten(2, 3))


def test_inflated_weights_give_equal_slices_what_they_gave_one():
    spec, flat = recipe_of({"items": 3}).input, nn.Sequential(nn.Conv2d(3, 4, 3))
    expected = flat(image := torch.randn(1, 3, 32, 32))
    inflate(flat, spec, "flat", pretrained=True)
    torch.testing.assert_close(flat(image.repeat(1, 1, 3, 1)), expected)


@pytest.mark.parametrize("name", ["test_efficientnet", "test_convnext"])
def test_other_convolutional_networks_inflate_too(name):
    network, shape = built({"channels": 1, "items": 2}, items="3d", name=name, pooling="gem")
    assert network(torch.randn(3, *shape)).shape == (3, 2)


def test_a_network_with_no_3d_form_is_refused():
    with pytest.raises(InputError, match="3D"):
        built({"items": 8}, items="3d", name="tf_mobilenetv3_small_minimal_100")


@pytest.mark.parametrize(
    ("overrides", "said"),
    [
        (["train.image_size=[32,64]", "predict.tta=dihedral"], "predict.tta=flips"),
        (["model.items=lstm"], "task.images.items"),
        (["task.images.files='{id'"], "braces"),
        (["task.images.axes=[channel,y]"], "y and x"),
        (["task.images.tile=256"], "task.images.items"),
        (["task.images.scale=[3,1]"], "lower end"),
    ],
)
def test_keys_that_disagree_are_refused(overrides, said):
    with pytest.raises(InputError, match=said):
        load_config({}, overrides)
