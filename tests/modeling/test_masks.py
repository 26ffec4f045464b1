"""Decoders on timm's encoders, and losses that never see the padding."""

import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch
from safetensors.torch import save_file
from timm import create_model

from foldwise import InputError
from foldwise.config.images import ImageOptions
from foldwise.config.input import InputSpec
from foldwise.config.training import ModelConfig, TrainConfig
from foldwise.modeling.decoders import _ResamplingByProducts
from foldwise.modeling.mask_losses import MaskCriterion
from foldwise.modeling.network import build_segmenter

SPEC = InputSpec(64, 96, 120, ImageOptions(channels=5))


def criterion(name, **args):
    return MaskCriterion(TrainConfig(loss={"name": name, "args": args}))


@pytest.mark.parametrize(
    ("encoder", "decoder"),
    [
        *(("test_resnet", decoder) for decoder in ("unet", "unet++", "fpn", "deeplabv3+")),
        *((encoder, "unet") for encoder in ("test_convnext", "test_efficientnet", "test_mambaout")),
        ("test_vit", "fpn"),
    ],
)
def test_an_encoder_gives_masks_of_the_inputs_size_also_by_products_alone(encoder, decoder):
    torch.manual_seed(0)
    model = ModelConfig(
        name=encoder, pretrained=False, decoder={"name": decoder, "args": {"width": 32}}, presence=True
    )
    network, images = build_segmenter(model, SPEC, 3), torch.randn(2, 5, 64, 96)
    with torch.no_grad():
        masks, presence = network.all_logits(images)
        assert (masks.shape, presence.shape) == ((2, 3, 64, 96), (2, 3))
        with _ResamplingByProducts():
            both = network(images).sigmoid()
    torch.testing.assert_close(both, masks.sigmoid() * presence.sigmoid()[..., None, None], atol=1e-4, rtol=0)


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext"])
def test_first_weights_come_from_a_classifiers_file_or_an_earlier_run(name, tmp_path):
    save_file(weights := create_model(name).state_dict(), tmp_path / "weights.safetensors")
    model = ModelConfig(name=name, pretrained=tmp_path / "weights.safetensors")
    first = build_segmenter(model, SPEC, 1).state_dict()
    deep = max((value for key, value in first.items() if key.startswith("backbone.")), key=torch.numel)
    assert any(torch.equal(deep, value) for value in weights.values())
    again = build_segmenter(ModelConfig(name=name, pretrained=False), SPEC, 1, first).state_dict()
    torch.testing.assert_close(again, first)


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("bce", torch.nn.BCEWithLogitsLoss()),
        ("dice", smp.losses.DiceLoss("binary", smooth=1e-6)),
        ("focal", smp.losses.FocalLoss("binary")),
        ("lovasz", smp.losses.LovaszLoss("binary")),
    ],
)
def test_a_loss_is_the_librarys_on_the_pixels_that_are_not_padding(name, reference):
    torch.manual_seed(0)
    logits, planes = torch.randn(1, 1, 9, 8, requires_grad=True), (torch.rand(1, 2, 9, 8) < 0.4) * 255
    planes[:, 1, :6], planes[:, 1, 6:] = 255, 0
    (
        loss := criterion(name, **{"smooth": 1e-6} if name == "dice" else {})(logits, planes.byte()).sum()
    ).backward()
    inside = logits[..., :6, :].contiguous(), (planes[:, :1, :6] / 255).contiguous()
    np.testing.assert_allclose(loss.item(), reference(*inside).item(), rtol=1e-5)
    assert logits.grad[..., :6, :].any() and not logits.grad[..., 6:, :].any()


def test_a_sum_weighs_its_parts_and_gives_each_its_own_arguments():
    batch = torch.linspace(-2, 2, 32).reshape(2, 1, 4, 4), torch.full((2, 2, 4, 4), 255)
    parts = 2 * criterion("focal", gamma=1)(*batch) + 0.5 * criterion("dice")(*batch)
    torch.testing.assert_close(criterion("focal+dice", gamma=1, weights=[2, 0.5])(*batch), parts)
    with pytest.raises(InputError, match='has an argument "gamma"'):
        criterion("bce+dice", gamma=1)


def test_a_unet_may_stop_short_of_the_inputs_resolution():
    def built(stride):
        decoder = {"name": "unet", "args": {"width": 4, "stride": stride}}
        return build_segmenter(ModelConfig(name="test_resnet", pretrained=False, decoder=decoder), SPEC, 1)

    network, seen = built(4), []
    network.decoder.masks.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].shape))
    assert network(torch.zeros(2, 5, 64, 96)).shape == (2, 1, 64, 96) and seen == [(2, 4, 16, 24)]
    with pytest.raises(InputError, match=r"stride must be one of \[1, 2, 4, 8, 16\]"):
        built(3)


def test_the_rounded_hinge_teaches_past_the_margin_and_not_on_padding():
    logits, planes = torch.full((1, 1, 4, 4), 3.0, requires_grad=True), torch.full((1, 2, 4, 4), 255)
    planes[..., 2:, :] = 0
    (loss := criterion("lovasz", elu=True)(logits, planes)).backward()
    assert criterion("lovasz")(logits, planes) == 0 and loss.item() == pytest.approx(np.exp(-2))
    assert (logits.grad[..., :2, :] < 0).all() and not logits.grad[..., 2:, :].any()


def test_an_empty_image_may_weigh_less_for_the_masks_but_never_for_presence():
    planes = torch.full((2, 3, 4, 4), 255)
    planes[0, :2] = planes[1, 0] = 0
    for logits, weights in ((torch.ones(2, 2, 4, 4), [0.25, 1]), (torch.ones(2, 2), [1, 1])):
        plain = criterion("bce+dice")(logits, planes)
        torch.testing.assert_close(
            criterion("bce+dice", empty=0.25)(logits, planes), plain * torch.tensor(weights)
        )
    with pytest.raises(InputError, match=r"args\.empty is -1"):
        criterion("bce", empty=-1)
