"""Grades in an order. The network says which grades a row passes, and the prediction is the expected one."""

from functools import cached_property

import numpy as np

from foldwise.core.errors import InputError, some
from foldwise.core.table import Table, are_numbers, are_whole, each_distinct, plain
from foldwise.metrics.formulas import Thresholds
from foldwise.targets.labels import LabelColumns, class_numbers, found_classes
from foldwise.targets.matrix import Cells, Labels, dense, one_hot
from foldwise.targets.order import require_order
from foldwise.targets.output import OutputTransform
from foldwise.targets.regression import MOST_GRADES, Regression
from foldwise.targets.sample import AGAIN, SampleSubmission


class Ordinal(Regression):
    """A label is the grade itself where grades are whole numbers in a row, and otherwise its place."""

    name = "ordinal"
    default_metric = "kappa"
    has_grades = True
    takes_bounds = False

    @classmethod
    def infer(cls, columns: LabelColumns) -> dict[str, object]:
        grades = columns.declared or found_classes(columns)
        require_order(columns, grades, "An ordinal task")
        if not columns.declared and are_whole(grades) and int(grades[-1]) - int(grades[0]) < MOST_GRADES:
            grades = tuple(map(str, range(int(grades[0]), int(grades[-1]) + 1)))
        if len(columns.names) > 1 or not 2 <= len(grades) <= MOST_GRADES:
            raise InputError(
                f"task.kind is ordinal, which takes one column of 2 to {MOST_GRADES} grades, and "
                f"{some(columns.names)} has {len(grades):,}.",
                "Choose regression for amounts, or task.heads for several columns of grades.",
            )
        return {"classes": grades}

    @cached_property
    def _lowest(self) -> int:
        grades = self.task.classes
        first = int(grades[0]) if are_numbers(grades) and are_whole(grades) else 0
        return first if grades == tuple(str(first + at) for at in range(len(grades))) else 0

    def encode(self, table: Table, remedy: str) -> np.ndarray:
        places = class_numbers(table, self.task.targets[0], self.task.classes, remedy)
        return (self._lowest + places[:, None]).astype(np.float32)

    def strata(self, labels: Cells, folds: int) -> tuple[list[str], Cells]:
        names = [f"grade {name}" for name in self.task.classes]
        return names, one_hot(self._places(dense(labels)), len(names)) > 0

    def output_transform(self, labels: Labels) -> OutputTransform:
        names = [f">={name}" for name in self.task.classes[1:]]
        return OutputTransform(link="sigmoid", names=names, offset=[self._lowest], scale=[1], cumulative=True)

    def sampling_weights(self, labels: Labels) -> np.ndarray:
        places = self._places(labels[:])
        return 1 / np.bincount(places)[places]

    def decide(self, values: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        return (
            super().decide(values, thresholds).clip(self._lowest, self._lowest + len(self.task.classes) - 1)
        )

    def captions(self, labels: np.ndarray, values: np.ndarray) -> tuple[str, str]:
        true, said = (self.task.classes[at] for at in self._places(np.stack([labels, values])))
        return true, f"{said} ({values[0]:.2f})"

    def answers(self, sample: SampleSubmission, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        if not self._wants_labels(sample):
            return values
        return np.array(self.task.classes, object)[self._places(self.decide(values, thresholds)), None]

    def check_answers(self, sample: SampleSubmission, table: Table, column: str) -> None:
        if not self._wants_labels(sample):
            return super().check_answers(sample, table, column)
        grades = self.task.classes
        wrong = each_distinct(lambda text: plain(text) not in grades, table[column], bool)
        return table.refuse(column, wrong, f"is not among the grades, {some(grades, 12)}", AGAIN)

    def _wants_labels(self, sample: SampleSubmission) -> bool:
        """An expected grade can be written only on the grades' own scale."""
        is_on_scale = self.task.classes[-1] == str(self._lowest + len(self.task.classes) - 1)
        return self.metric.needs_decisions or not is_on_scale

    def _places(self, values: np.ndarray) -> np.ndarray:
        return (self.decide(values)[:, 0] - self._lowest).astype(np.int64)
