"""The network: a backbone, perhaps a small branch for table columns, and a classifier."""

import torch
from timm.layers import freeze_batch_norm_2d
from torch import Tensor, nn

from foldwise.config.input import InputSpec
from foldwise.config.training import ModelConfig
from foldwise.core import plugins
from foldwise.core.errors import InputError
from foldwise.modeling.backbone import Weights, backbone_part, load_matching, plugin_backbone, timm_backbone
from foldwise.modeling.spec import ModelSpec

_METADATA_FEATURES = 128


class Network(nn.Module):
    def __init__(self, backbone: nn.Module, classifier: nn.Module) -> None:
        super().__init__()
        self.backbone, self.classifier = backbone, classifier

    def forward(self, images: Tensor, metadata: Tensor | None = None) -> Tensor:
        features = self.backbone(images)
        return self.classifier(features, metadata) if isinstance(self.classifier, Classifier) else features

    def head_parameters(self) -> list[nn.Parameter]:
        """The new layers. In a plug-in that brings its own, that is its last layer with weights."""
        layers = [layer for layer in self.backbone.modules() if list(layer.parameters(recurse=False))]
        return list(self.classifier.parameters()) or list(layers[-1].parameters(recurse=False))

    def freeze_batchnorm(self) -> None:
        # As plain arithmetic: XLA differentiates a BatchNorm in eval mode as if it were training.
        self.backbone = freeze_batch_norm_2d(self.backbone)


class Classifier(nn.Module):
    def __init__(self, features: int, metadata: int, outputs: int, model: ModelConfig) -> None:
        super().__init__()
        self.metadata = None
        if metadata:
            self.metadata = nn.Sequential(
                nn.Linear(metadata, 256), nn.SiLU(), nn.Linear(256, _METADATA_FEATURES), nn.SiLU()
            )
        self.dropout, self.samples = nn.Dropout(model.dropout), model.dropout_samples
        self.linear = nn.Linear(features + _METADATA_FEATURES * bool(metadata), outputs)

    def forward(self, features: Tensor, metadata: Tensor | None) -> Tensor:
        if self.metadata:
            features = torch.cat([features, self.metadata(metadata).to(features.dtype)], dim=1)
        # The layer is linear, so the mean of its outputs over the samples is its output for their mean.
        features = self.dropout(features[:, None].expand(-1, self.samples, -1)).mean(1)
        # In bf16, a logit has so few digits that thousands of rows would tie in a ranking.
        with torch.autocast(features.device.type, enabled=False):
            return self.linear(features.float())


def network_for(spec: ModelSpec, start: Weights | None = None) -> Network:
    return build_network(spec.model, spec.input, len(spec.head.names), spec.metadata.width, start)


def build_network(
    model: ModelConfig, spec: InputSpec, outputs: int, metadata: int = 0, start: Weights | None = None
) -> Network:
    """`metadata` is the encoded columns' width. `start` holds an earlier Network's weights."""
    weights = None if start is None else backbone_part(start)
    whole = plugins.is_plugin(model.name) and not (metadata or model.dropout)
    if plugins.is_plugin(model.name):
        backbone = plugin_backbone(model, outputs if whole else 0, weights)
    else:
        backbone = timm_backbone(model, spec.height, weights)
    width = _output_width(backbone, model.name, spec)
    if (width != outputs) if whole else not width:
        wanted = f"num_classes={outputs} outputs" if whole else "its features when num_classes is 0"
        raise InputError(f"model.name: {model.name} gives {width} numbers an image.", f"Return {wanted}.")
    network = Network(backbone, nn.Identity() if whole else Classifier(width, metadata, outputs, model))
    if start is not None:
        # The metadata branch is tied to its own encoding of the columns, which may have changed.
        load_matching(network, {key: value for key, value in start.items() if ".metadata." not in key})
    return network


def _output_width(backbone: nn.Module, name: str, spec: InputSpec) -> int:
    try:
        with torch.no_grad():
            _, width = backbone.eval()(torch.zeros(2, spec.channels, spec.height, spec.width)).shape
    except (RuntimeError, AssertionError, ValueError, AttributeError) as error:
        raise InputError(
            f"model: {name} cannot turn images of {spec.height} px into one row of numbers each ({error}).",
            "Choose a train.image_size that the model accepts.",
        ) from error
    return width
