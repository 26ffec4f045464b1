"""The loss of a whole network: of its one head, or the weighted mean over several."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foldwise.config.heads import TrainedHead
from foldwise.config.training import TrainConfig
from foldwise.core.errors import InputError
from foldwise.modeling.losses import Criterion
from foldwise.modeling.mask_losses import MaskCriterion
from foldwise.modeling.user_loss import KEY, UserLoss
from foldwise.targets.output import OutputTransform


def build_criterion(train: TrainConfig, head: OutputTransform, class_weights: np.ndarray | None) -> Criterion:
    weights = None if class_weights is None else torch.from_numpy(class_weights)
    if head.link == "masks":
        return MaskCriterion(train)
    if head.parts:
        return HeadsCriterion(train, head, weights)
    return Criterion(train, head.link, len(head.names), weights)


class HeadsCriterion(Criterion):
    """A gap is weighted out and never left out, so that every batch has one shape."""

    def __init__(self, train: TrainConfig, head: OutputTransform, class_weights: Tensor | None) -> None:
        nn.Module.__init__(self)
        own = [train.heads.get(name, TrainedHead()) for name in head.parts]
        parts = list(zip(head.parts.items(), own, head.spans, strict=True))
        if not (scored := sum(options.weight for (_, part), options, _ in parts if not part.auxiliary)):
            raise InputError(
                "train.heads: every scored head has a weight of 0.", "Give one of them a weight."
            )
        self._spans, self._shares = head.spans, [options.weight / scored for options in own]
        heads = [
            _of_head(train, name, part, options, None if class_weights is None else class_weights[span])
            for (name, part), options, span in parts
        ]
        self.loss: Any = nn.ModuleList(heads)
        self.is_plugin = any(one.is_plugin for one in heads)

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = []
        for at, (criterion, span, share) in enumerate(zip(self.loss, self._spans, self._shares, strict=True)):
            known = targets[:, logits.shape[1] + at]
            # Mixed with a row that has a gap, a label keeps its value and loses weight.
            own = targets[:, span] / known.clamp(min=1e-6)[:, None]
            losses.append(share * known * criterion(logits[:, span], own))
        return torch.stack(losses).sum(0)


def _of_head(
    train: TrainConfig, name: str, part: OutputTransform, options: TrainedHead, class_weights: Tensor | None
) -> Criterion:
    key = f"train.heads.{name}.loss"
    changes: dict[str, object] = {"loss": options.loss or (None if part.auxiliary else train.loss)}
    if part.offset is not None:
        changes |= {"label_smoothing": 0.0, "class_weights": None}
    try:
        criterion = Criterion(train.model_copy(update=changes), part.link, len(part.names), class_weights)
    except InputError as error:
        raise InputError(error.problem.replace(KEY, key), error.remedy.replace(KEY, key)) from error
    if isinstance(loss := criterion.loss, UserLoss):
        if not loss.shape:
            raise InputError(
                f"{key} gives one number for a batch, so rows without this label cannot be left out of it.",
                "Have it return a value for each row.",
            )
        if loss.class_numbers and (train.mixup or train.cutmix or criterion.smoothing):
            raise InputError(
                f"{key} takes each row's class as a number, and mixing and smoothing give soft labels.",
                "Choose a loss that takes probabilities, such as cross_entropy.",
            )
    return criterion
