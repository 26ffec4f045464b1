import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from workbench import FOLD_0, stop_at, tiny_config, train_here, weights_of

from foldwise.config import load_config
from foldwise.core.errors import InputError, OutOfTime
from foldwise.modeling import model_args
from foldwise.modeling.checkpoint import load_network
from foldwise.modeling.network import build_network

transformers = pytest.importorskip("transformers")
VIT = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 8, "image_size": 48}
MODELS = {
    "dinov2": VIT,
    "dinov2_with_registers": VIT,
    "vit": VIT | {"intermediate_size": 16},
    "clip_vision_model": VIT | {"intermediate_size": 16},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
    "convnext": {"hidden_sizes": [8, 16], "depths": [1, 1], "num_stages": 2},
}


def saved(kind, folder):
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **MODELS[kind]))
    model.save_pretrained(folder)
    normalisation = {"image_mean": [0.1, 0.2, 0.3], "image_std": [0.4, 0.5, 0.6]}
    (folder / "preprocessor_config.json").write_text(json.dumps(normalisation))
    return model.eval()


def network_from(folder, size, **keys):
    recipe = load_config(
        {"model": {"name": f"local-dir:{folder}", **keys}, "train": {"image_size": size}}
    ).recipe
    return build_network(recipe.model, recipe.input, 3).eval(), recipe


@pytest.mark.parametrize("kind", MODELS)
@torch.no_grad()
def test_the_features_are_the_librarys_own_at_another_size(tmp_path, kind):
    model, images = saved(kind, tmp_path), torch.randn(2, 3, 32, 32)
    asks = {"interpolate_pos_encoding": True} if kind in ("vit", "clip_vision_model") else {}
    network, _ = network_from(tmp_path, 32, pooling="gem")
    expected = model(images, **asks).last_hidden_state
    # The one with registers smooths its positions as it shrinks them.
    tolerance = 0.5 if "registers" in kind else 1e-5
    torch.testing.assert_close(network.backbone.forward_features(images), expected, atol=tolerance, rtol=0)
    assert network(images).shape == network_from(tmp_path, 32)[0](images).shape == (2, 3)


@torch.no_grad()
def test_a_wide_input_gets_the_positions_that_the_library_would_compute(tmp_path):
    model, images = saved("dinov2", tmp_path), torch.randn(2, 3, 16, 40)
    features = network_from(tmp_path, [16, 40])[0].features(images)
    torch.testing.assert_close(features, model(images).pooler_output, atol=1e-5, rtol=0)


def test_it_resumes_and_its_checkpoint_needs_no_source(toy_root, tmp_path):
    saved("dinov2", tmp_path / "model")
    given = load_file(tmp_path / "model/model.safetensors")  # Under the hub's names, as a checkpoint must be.
    keys = f"model={{name: 'local-dir:{tmp_path / 'model'}', pretrained: true}}", "train.freeze_layers=2"
    whole, _ = train_here(tiny_config(toy_root, tmp_path, *keys))
    config = tiny_config(toy_root, tmp_path, *keys, "name=broken")
    with pytest.raises(OutOfTime):
        train_here(config, heartbeat=stop_at(4))
    weights = weights_of(train_here(config)[0])
    torch.testing.assert_close(weights, weights_of(whole), rtol=0, atol=0)
    for layer, frozen in ((0, True), (1, False)):
        keys = [key for key in given if key.startswith(f"encoder.layer.{layer}.")]
        assert all(weights[f"backbone.model.{key}"].equal(given[key]) for key in keys) == frozen
    shutil.rmtree(tmp_path / "model")
    _, spec = load_network(whole.run.fit(FOLD_0).checkpoint)
    np.testing.assert_equal([spec.input.mean, spec.input.std], [[0.1, 0.2, 0.3], [0.4, 0.5, 0.6]])


def test_an_unknown_argument_is_refused(tmp_path):
    saved("dinov2", tmp_path)
    network, recipe = network_from(tmp_path, 16, args={"drop_path_rat": 0.1})
    with pytest.raises(InputError, match='Did you mean "drop_path_rate"'):
        list(model_args.unread(recipe.model, network.backbone))
