"""What a competition asks for."""

from typing import Literal

from pydantic import BaseModel

from foldwise.config.section import Spec
from foldwise.config.task import Kind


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
    """For a binary task whose table does not write 0 and 1: what it writes for negative and positive."""
    separator: str = " "
    """Between the names in a list. A space stands for any of the usual separators when a list is read."""
    numbered: bool = False
    """Whether the submission takes a class's place in `outputs`, and not its name."""
