"""What the network's outputs mean, and how they become the task's predictions."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import accumulate, pairwise
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel
from scipy.special import expit, softmax

from foldwise.targets.matrix import Labels, side_by_side, without_gaps

_LINKS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "softmax": partial(softmax, axis=-1),
    "sigmoid": expit,
    "linear": lambda logits: logits,
    "laplace": lambda logits: np.stack([logits[..., 0], np.logaddexp(0, logits[..., 1])], axis=-1),
}


class OutputTransform(BaseModel):
    link: Literal["softmax", "sigmoid", "linear", "laplace", "arcface", "heads", "masks"]
    """laplace gives an amount and its standard deviation. With heads, each of `parts` has its own link.
    With arcface the network learns cosines, and a Gallery turns its embeddings into predictions."""
    names: list[str]
    """One for each of the network's outputs."""
    offset: list[float] | None = None
    scale: list[float] | None = None
    """An amount is learned standardised or, through a sigmoid, as a share of its range."""
    to_task: list[list[float]] | None = None
    """For a finer label: the task's mean label within each fine class."""
    cumulative: bool = False
    """Whether each output says that a grade is passed, so that their sum is the grade above `offset`."""
    parts: dict[str, "OutputTransform"] = {}
    auxiliary: bool = False
    absent: list[int] = []
    """The individuals that no training row shows. A mean over models leaves this one out for them."""

    @classmethod
    def for_fine_label(cls, names: list[str], fine: np.ndarray, labels: Labels) -> Self:
        """`fine` is each training row's place in `names`."""
        means = [(labels.take(fine == k) if k in fine else labels).mean() for k in range(len(names))]
        return cls(link="softmax", names=names, to_task=np.array(means).tolist())

    @classmethod
    def of_heads(cls, parts: dict[str, Self]) -> Self:
        names = [f"{head}:{name}" for head, part in parts.items() for name in part.names]
        return cls(link="heads", names=names, parts=parts)

    @property
    def embeds(self) -> bool:
        return self.link == "arcface"

    @property
    def spans(self) -> list[slice]:
        """Where each part is among the network's outputs."""
        return runs(len(part.names) for part in self.parts.values())

    def targets(self, labels: Labels) -> Labels:
        """What the loss is given. After all the heads' targets comes a column for each: 1, or 0 in a gap."""
        if self.parts:
            widths = (1 if part.cumulative else len(part.names) for part in self.parts.values())
            own = [labels.columns(span) for span in runs(widths)]
            pairs = zip(self.parts.values(), own, strict=True)
            known = np.column_stack([~one.unlabelled for one in own]).astype(np.float32)
            cells = [without_gaps(part.targets(one).cells) for part, one in pairs]
            return Labels.of(side_by_side([*cells, known]))
        if self.offset is None:
            return labels
        amounts = (labels[:] - self.offset) / self.scale
        if self.cumulative:
            amounts = np.clip(amounts - np.arange(len(self.names)), 0, 1)
        return Labels.of(amounts.astype(np.float32))

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        if self.parts:
            scored = (
                pair for pair in zip(self.parts.values(), self.spans, strict=True) if not pair[0].auxiliary
            )
            return np.concatenate([part.predictions(logits[..., span]) for part, span in scored], axis=-1)
        values = _LINKS[self.link](logits)
        if self.cumulative:
            values = values.sum(axis=-1, keepdims=True)
        if self.offset is not None:
            values = values * self.scale + self.offset
        return (values if self.to_task is None else values @ self.to_task).astype(np.float32)


def runs(widths: Iterable[int]) -> list[slice]:
    """Slices of these widths, end to end."""
    return [slice(*ends) for ends in pairwise(accumulate(widths, initial=0))]
