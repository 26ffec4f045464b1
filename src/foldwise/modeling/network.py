"""The network: a backbone, its pooling, perhaps a small branch for table columns, and a classifier."""

import random
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from timm.layers import freeze_batch_norm_2d
from torch import Tensor, nn

from foldwise.config.input import InputSpec
from foldwise.config.section import Spec
from foldwise.config.training import ModelConfig, TrainConfig
from foldwise.core import plugins
from foldwise.core.errors import InputError, ModelError, brief
from foldwise.modeling.backbone import (
    Weights,
    backbone_part,
    load_matching,
    plugin_backbone,
    read_weights,
    self_contained,
    timm_backbone,
)
from foldwise.modeling.decoders import MaskHead, OwnMasks, gated
from foldwise.modeling.items import ItemPooling, as_volume, inflate, is_inflated
from foldwise.modeling.layers import freeze, layers_of
from foldwise.modeling.pooling import Pooling, feature_places, multilevel, outputs_of
from foldwise.modeling.spec import ModelSpec
from foldwise.modeling.transformers_backbone import is_transformers, transformers_backbone

_METADATA_FEATURES = 128
EMBEDDING = 512


class Network(nn.Module):
    """Without a classifier, the backbone is a plug-in that brings its own."""

    def __init__(self, backbone: nn.Module, pooling: Pooling | None, outputs: int) -> None:
        super().__init__()
        self.backbone, self.pooling, self.outputs = backbone, pooling, outputs
        self.classifier: Classifier | None = None
        self.prototypes: nn.Linear | None = None
        """ArcFace's direction for each individual. With them, the classifier gives an embedding."""
        self.items: ItemPooling | None = None
        self.decoder: MaskHead | OwnMasks | None = None
        self.is_inflated = self.is_probe = False

    def forward(self, images: Tensor, metadata: Tensor | None = None) -> Tensor:
        logits, *others = self.all_logits(images, metadata)
        return gated(logits, *others) if self.decoder and others else logits

    def all_logits(self, images: Tensor, metadata: Tensor | None = None) -> list[Tensor]:
        """The network's logits, then those of a plug-in's auxiliary classifiers, or of a mask's presence."""
        if self.decoder:
            return self.decoder(self.backbone(images), images)
        if self.classifier is None:
            return outputs_of(self.backbone(self._for_backbone(images)), len(images), self.outputs)
        if self.prototypes is None:
            return [self.classifier(self.features(images), metadata)]
        embeddings = self.embed(images, metadata)
        with torch.autocast(images.device.type, enabled=False):
            return [embeddings @ _of_length_one(self.prototypes.weight).T]

    def embed(self, images: Tensor, metadata: Tensor | None = None) -> Tensor:
        assert self.classifier and self.prototypes
        return _of_length_one(self.classifier(self.features(images), metadata))

    def features(self, images: Tensor) -> Tensor:
        """(rows, features): what the classifier sees of the images."""
        if self.decoder:
            return self.decoder.pooled(self.backbone(images))
        if self.items:
            return self.items(self._pooled(images.flatten(0, 1)).unflatten(0, images.shape[:2]))
        return self._pooled(self._for_backbone(images))

    def _pooled(self, images: Tensor) -> Tensor:
        if self.pooling and self.pooling.kind == "multilevel":
            return multilevel(self.backbone, images)
        if self.pooling:
            return self.pooling(feature_places(self.backbone, images))
        return outputs_of(self.backbone(images), len(images))[0]

    def _for_backbone(self, images: Tensor) -> Tensor:
        return as_volume(images, tall=self.is_inflated) if images.ndim == 5 else images

    def head_parameters(self) -> list[nn.Parameter]:
        """The new layers. In a plug-in that brings its own, that is its last layer with weights."""
        if self.classifier or isinstance(self.decoder, MaskHead):
            return [value for name, value in self.named_parameters() if not name.startswith("backbone.")]
        owned = [list(layer.parameters(recurse=False)) for layer in self.backbone.modules()]
        return next(filter(None, reversed(owned)), [])

    def layers(self) -> list[list[str]]:
        """The names of the backbone's parameters, by layer from the input on. The last is the head's."""
        head, (*body, last) = set(self.head_parameters()), layers_of(self.backbone)
        body = [[name for name in names if self.backbone.get_parameter(name) not in head] for names in body]
        return [*filter(None, body), last]

    def freeze(self, train: TrainConfig) -> None:
        if count := "all" if self.is_probe else train.freeze_layers:
            self._freeze_layers(count)
        if train.freeze_batchnorm:
            # As plain arithmetic: XLA differentiates a BatchNorm in eval mode as if it were training.
            self.backbone = freeze_batch_norm_2d(self.backbone)

    def _freeze_layers(self, count: int | Literal["all"]) -> None:
        *body, _ = layers = self.layers()
        if count != "all" and count > len(body):
            raise InputError(
                f"train.freeze_layers is {count}, and the backbone has {len(body)} layers.",
                "Lower it, or write `all` to train the classifier alone.",
            )
        head = set(self.head_parameters())
        names = [name for layer in (layers if count == "all" else body[:count]) for name in layer]
        freeze(self.backbone, [name for name in names if self.backbone.get_parameter(name) not in head])


class Classifier(nn.Module):
    def __init__(self, features: int, metadata: int, outputs: int, model: ModelConfig) -> None:
        super().__init__()
        self.metadata = None
        if metadata and not model.probe:
            self.metadata = nn.Sequential(
                nn.Linear(metadata, 256), nn.SiLU(), nn.Linear(256, _METADATA_FEATURES), nn.SiLU()
            )
        self.dropout, self.samples = nn.Dropout(model.dropout), model.dropout_samples
        self.linear = nn.Linear(features + (_METADATA_FEATURES if self.metadata else metadata), outputs)

    def forward(self, features: Tensor, metadata: Tensor | None) -> Tensor:
        if self.metadata:
            features = torch.cat([features, self.metadata(metadata).to(features.dtype)], dim=1)
        elif metadata is not None and metadata.shape[1]:  # A probe is linear in the columns too.
            features = torch.cat([features.float(), metadata], dim=1)
        # The layer is linear, so the mean of its outputs over the samples is its output for their mean.
        features = self.dropout(features[:, None].expand(-1, self.samples, -1)).mean(1)
        # In bf16, a logit has so few digits that thousands of rows would tie in a ranking.
        with torch.autocast(features.device.type, enabled=False):
            return self.linear(features.float())


def _of_length_one(rows: Tensor) -> Tensor:
    return rows * ((rows * rows).sum(1, keepdim=True) + 1e-12).rsqrt()


def network_for(spec: ModelSpec, start: Weights | None = None) -> Network:
    if spec.head.link == "masks":
        return build_segmenter(spec.model, spec.input, len(spec.head.names), start)
    widths = len(spec.head.names), spec.metadata.width
    return build_network(spec.model, spec.input, *widths, start, embeds=spec.head.embeds)


def seed_host(seed: int) -> None:
    """A plug-in may draw from any of these, and a resumed run must draw the same."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.default_generator.manual_seed(seed)


def with_preprocessing(spec: ModelSpec, network: Network) -> ModelSpec:
    """Add the normalisation that the backbone was trained with, and a name that needs no hub."""
    spec = spec.normalised_as(getattr(network.backbone, "pretrained_cfg", {}))
    return spec.model_copy(update={"model": self_contained(spec.model)})


def build_network(
    model: ModelConfig,
    spec: InputSpec,
    outputs: int,
    metadata: int = 0,
    start: Weights | None = None,
    *,
    embeds: bool = False,
) -> Network:
    """`metadata` is the encoded columns' width. `start` holds an earlier Network's weights."""
    weights = None if start is None else backbone_part(start)
    is_plugin, pools_items = plugins.is_plugin(model.name), spec.items > 1 and model.items != "3d"
    whole = is_plugin and not (
        metadata or model.dropout or model.pooling or model.probe or pools_items or embeds
    )
    inflates = spec.items > 1 and model.items == "3d" and not is_plugin
    if is_plugin:
        backbone = plugin_backbone(model, outputs if whole else 0, weights)
    else:
        backbone = (_inflated_backbone if inflates else _library_backbone)(model, spec, weights)
    network = Network(backbone, Pooling(model.pooling) if model.pooling else None, outputs).eval()
    network.is_inflated, network.is_probe = inflates, bool(model.probe)
    shape = spec.network_shape[-3:] if pools_items else spec.network_shape
    width = _output_width(network if whole else network.features, model.name, shape, spec)
    if pools_items:
        network.items = ItemPooling(model.items, width)
        width = network.items.width
    if not whole:
        network.classifier = Classifier(width, metadata, EMBEDDING if embeds else outputs, model)
    if embeds:
        network.prototypes = nn.Linear(EMBEDDING, outputs, bias=False)
    if start is not None:
        # The metadata branch is tied to its own encoding of the columns, which may have changed.
        load_matching(network, {key: value for key, value in start.items() if ".metadata." not in key})
    return network.train().eval()  # So that a model such as LeViT forgets what the trial made it cache.


def build_segmenter(
    model: ModelConfig, spec: InputSpec, classes: int, start: Weights | None = None
) -> Network:
    weights, is_plugin = None if start is None else backbone_part(start), plugins.is_plugin(model.name)
    if is_transformers(model.name) or (is_plugin and (model.decoder or model.presence)):
        raise InputError(
            f"model: a decoder needs the feature maps of a timm model, and {model.name} is not one.",
            "Choose one of timm's, or a plug-in that gives masks, with no model.decoder or model.presence.",
        )
    if is_plugin:
        network = Network(plugin_backbone(model, classes, weights), None, classes)
        network.decoder = OwnMasks(classes)
    else:
        network = Network(timm_backbone(model, spec, weights, maps=True), None, classes)
        network.decoder = MaskHead(
            network.backbone, model.decoder or Spec(name="unet"), classes, model.presence
        )
    if start is not None:
        load_matching(network, start)
    return network.train().eval()


def _library_backbone(model: ModelConfig, spec: InputSpec, weights: Weights | None) -> nn.Module:
    if not is_transformers(model.name):
        return timm_backbone(model, spec, weights)
    if isinstance(model.pretrained, Path) and weights is None:
        weights = read_weights(model.pretrained)
    return transformers_backbone(model, spec, weights)


def _inflated_backbone(model: ModelConfig, spec: InputSpec, weights: Weights | None) -> nn.Module:
    """`weights` may be a 2D network's or an inflated one's."""
    if isinstance(model.pretrained, Path) and weights is None:
        weights = read_weights(model.pretrained)
    later = weights if weights and is_inflated(weights) else None
    if later:
        model, weights = model.model_copy(update={"pretrained": False}), None
    backbone = _library_backbone(model, spec, weights)
    _output_width(Network(backbone, None, 0).eval().features, model.name, spec.network_shape[-3:], spec)
    inflate(backbone, spec, model.name, pretrained=bool(weights or model.pretrained))
    if later and load_matching(backbone, later) < len(backbone.state_dict()) - 1:  # The stem may differ.
        raise InputError(f"The first weights do not fit {model.name}.", "Use weights of the same model.")
    return backbone


def _output_width(
    part: Callable[[Tensor], Tensor], name: str, shape: tuple[int, ...], spec: InputSpec
) -> int:
    try:
        with torch.no_grad():
            width = part(torch.zeros(2, *shape)).shape[1]
    except Exception as error:
        raise ModelError(
            f"model: {name} cannot turn {'volumes' if len(shape) > 3 else 'images'} of {spec.size_text} "
            f"into one row of numbers each ({brief(error)}).",
            "Choose a train.image_size that the model accepts." + " In 3D, take a CNN." * (len(shape) > 3),
        ) from error
    if not width:
        raise ModelError(
            f"model: {name} returns no features when it is built with num_classes=0, as this config needs.",
            "Let its last layer be torch.nn.Identity() in that case.",
        )
    return width
