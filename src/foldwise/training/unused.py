"""Settings that only the built model, loss or optimizer shows to be without effect."""

from collections.abc import Iterator

import numpy as np
from torch import nn

from foldwise.config.recipe import Recipe
from foldwise.core import plugins
from foldwise.core.errors import InputError
from foldwise.modeling import model_args, optimizers
from foldwise.modeling.losses import Criterion
from foldwise.modeling.network import Network
from foldwise.modeling.transformers_backbone import is_transformers
from foldwise.modeling.user_loss import UserLoss
from foldwise.targets import target_for
from foldwise.training.fold_data import FoldData


def remarks(recipe: Recipe, data: FoldData, network: Network, criterion: Criterion) -> Iterator[str]:
    """A warning for each. What cannot be honoured at all raises InputError."""
    train = recipe.train
    for name in optimizers.unused_arguments(train):
        yield f"train.optimizer.args.{name} has no effect: {train.optimizer.name} does not use it."
    for name in model_args.unread(recipe.model, network.backbone):
        yield f"model.args.{name} has no effect: {recipe.model.name} does not read it."
    if "num_classes" in recipe.model.args:
        yield "model.args.num_classes only adds a layer before the classifier, whose size follows the task."
    kinds = {type(layer).__name__ for layer in network.backbone.modules()}
    if train.freeze_batchnorm and not any(kind.startswith("FrozenBatchNorm") for kind in kinds):
        yield f"train.freeze_batchnorm has no effect: {recipe.model.name} has no BatchNorm2d."
    has_classes = any(part.target.has_classes for part in target_for(data.spec.task).parts)
    if train.label_smoothing and data.spec.head.parts and not has_classes:
        yield "train.label_smoothing has no effect on heads of amounts or grades."
    if train.pseudo_labels.min_confidence and not has_classes:
        yield "train.pseudo_labels.min_confidence has no effect: a regression's answers have no confidence."
    if plugins.is_plugin(recipe.model.name) or is_transformers(recipe.model.name):
        yield from _normalisation(recipe, network.backbone)
    *_, last = network.backbone.modules()
    if not network.classifier and isinstance(last, nn.Softmax | nn.Sigmoid):
        yield f"model: {recipe.model.name} ends in a {type(last).__name__}, and should return logits."
    if isinstance(criterion.loss, UserLoss):
        yield from _loss(recipe, data, criterion.loss)


def _normalisation(recipe: Recipe, backbone: nn.Module) -> Iterator[str]:
    stated, name = getattr(backbone, "pretrained_cfg", {}), recipe.model.name
    for key in ("mean", "std") & stated.keys():
        values = np.asarray(stated[key], np.float64)
        if values.shape not in {(3,), (recipe.input.channels,)} or (key == "std" and not (values > 0).all()):
            raise InputError(
                f'model: {name} states pretrained_cfg["{key}"] = {stated[key]}.',
                f"Give one number for each of the {recipe.input.channels} channels, and a std above 0.",
            )
    if {"mean", "std"} & stated.keys():
        return
    if is_transformers(name) and recipe.model.pretrained:
        yield f"{name} has no preprocessor_config.json that gives a mean and a std, so ImageNet's are used."
    for layer in backbone.modules():
        if tuple(getattr(layer, "pretrained_cfg", {}).get("mean", recipe.input.mean)) != recipe.input.mean:
            yield f"{name} wraps a model with a normalisation of its own. Copy its pretrained_cfg to use it."
            return


def _loss(recipe: Recipe, data: FoldData, loss: UserLoss) -> Iterator[str]:
    train, head = recipe.train, data.spec.head
    if loss.class_numbers:
        softened = {key: getattr(train, key) for key in ("label_smoothing", "mixup", "cutmix")}
        softened["pseudo_labels"] = train.pseudo_labels.teachers
        causes = [f"train.{key}" for key, value in softened.items() if value]
        causes += ["the table"] * bool((data.targets[data.train[:1024]] % 1).any())
        if causes:
            raise InputError(
                f"train.loss takes each row's class as a number, and {causes[0]} gives soft labels.",
                "Choose a loss that takes probabilities, such as cross_entropy.",
            )
    if train.class_weights and (
        not loss.shape or (head.link == "sigmoid" and loss.shape[0] < len(head.names))
    ):
        raise InputError(
            "train.class_weights cannot be applied: train.loss has already averaged over the classes.",
            "Have the loss return a value for each row and output, or weight the classes inside it.",
        )
    if train.loss and train.loss.args.get("reduction", "none") != "none" and loss.shape:
        yield "train.loss.args.reduction has no effect: foldwise takes the mean over the rows itself."
