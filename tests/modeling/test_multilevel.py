"""model.pooling=multilevel, against each library's own layers, and plug-ins that lack features."""

import pytest
import torch
from torch.nn import functional

from foldwise.config.images import ImageOptions
from foldwise.config.input import InputSpec
from foldwise.config.training import ModelConfig
from foldwise.core.errors import ModelError
from foldwise.modeling.network import build_network

SMALL_DINO = {"hidden_size": 16, "num_hidden_layers": 8, "num_attention_heads": 2, "patch_size": 16}


def built(name, **args):
    model = ModelConfig(name=name, args=args, pretrained=False, pooling="multilevel")
    return build_network(model, InputSpec(64, 64, 64, ImageOptions()), 3)


def features_and_outputs(network, layers):
    outputs = []
    for layer in layers:
        layer.register_forward_hook(lambda _, __, out: outputs.append(out[0] if type(out) is tuple else out))
    with torch.no_grad():
        return network.features(torch.randn(2, 3, 64, 64, generator=torch.manual_seed(0))), outputs


@pytest.mark.parametrize("library", ["timm", "transformers"])
def test_a_transformer_gives_its_class_token_mean_and_deviation_at_four_depths(library):
    if library == "timm":
        blocks = (network := built("test_vit", depth=8, reg_tokens=2)).backbone.blocks
    else:
        pytest.importorskip("transformers")
        blocks = (network := built("transformers/dinov2", **SMALL_DINO)).backbone.model.encoder.layer
    found, outputs = features_and_outputs(network, blocks[1::2])
    tokens = [functional.layer_norm(each, each.shape[-1:]) for each in outputs]
    wanted = [part for t in tokens for part in (t[:, 0], t[:, -16:].mean(1), t[:, -16:].std(1, correction=0))]
    torch.testing.assert_close(found, torch.cat(wanted, 1), atol=1e-3, rtol=0)


def test_a_convolutional_network_gives_the_mean_and_deviation_of_its_last_four_stages():
    network = built("test_resnet")
    found, maps = features_and_outputs(
        network, [getattr(network.backbone, f"layer{n}") for n in (1, 2, 3, 4)]
    )
    wanted = [part for each in maps for part in (each.mean((2, 3)), each.std((2, 3), correction=0))]
    torch.testing.assert_close(found, torch.cat(wanted, 1), atol=1.1e-3, rtol=0)


def test_a_plug_in_without_levels_is_refused():
    with pytest.raises(ModelError, match="no forward_intermediates"):
        built("tiny:Tiny")


def always_a_head(num_classes):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3 * 64 * 64, num_classes))


@pytest.mark.filterwarnings("ignore:Initializing zero-element")
def test_a_plug_in_without_features_is_told_how_to_give_them():
    model = ModelConfig(name=f"{__name__}:always_a_head", dropout=0.1)
    with pytest.raises(ModelError, match=r"(?s)num_classes=0.*Identity"):
        build_network(model, InputSpec(64, 64, 64, ImageOptions()), 3)
