"""What a competition asks for."""

from typing import Literal

from pydantic import BaseModel

from foldwise.config.heads import Kind
from foldwise.config.section import Spec


class MaskFormat(BaseModel, frozen=True):
    """How the competition writes run lengths."""

    order: Literal["columns", "rows"]
    starts: Literal[0, 1, "relative"] = 1
    empty: str = ""
    class_column: str | None = None
    """In tables with a row for each image and class."""


class Task(BaseModel, frozen=True):
    """The question, with nothing left to infer. It travels inside checkpoints and run records.

    Labels and predictions are both float arrays of shape (rows, len(outputs)): one column for a binary
    task, one a class (one-hot, or probabilities) for multiclass, and one a label or target otherwise.
    """

    id: str
    kind: Kind
    outputs: tuple[str, ...]
    """Class names for multiclass, label names for multilabel, the target columns otherwise."""
    targets: tuple[str, ...]
    """The training table's label columns."""
    encoding: Literal["column", "columns", "names", "long"] = "column"
    """How the table writes labels: one column, a column an output, a list of names, a row an output."""
    metric: Spec
    classes: tuple[str, ...] = ()
    """For a binary task whose table does not write 0 and 1: what it writes for negative and positive.
    For an ordinal one, the grades from the lowest."""
    separator: str = " "
    """Between the names in a list. A space stands for any of the usual separators when a list is read."""
    numbered: bool = False
    """Whether the submission takes a class's place in `outputs`, and not its name."""
    bounds: tuple[float, float] | None = None
    new_label: str | None = None
    """The first of `outputs`, where an individual may be new."""
    top_k: int = 0
    """Unless it is 0, predictions keep this many classes a row. They and the scored labels are sparse."""
    masks: MaskFormat | None = None
    """With this, the arrays hold a Mask or its Probabilities in each cell, and not a number."""
    heads: tuple["Head", ...] = ()
    """Each has a run of the outputs, in order. A row's labels are NaN for a head that it has no label for."""


class Head(BaseModel, frozen=True):
    name: str
    task: Task
    weight: float = 1.0
    """In the score."""
    auxiliary: bool = False
    """Whether it is only learned from, and neither predicted nor scored."""
