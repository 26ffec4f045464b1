"""One class a row, out of several. Each has an output."""

from collections.abc import Iterable, Sequence

import numpy as np

from foldwise.core import top_k
from foldwise.core.errors import InputError, some
from foldwise.core.names import match
from foldwise.core.table import Table, are_numbers, are_whole, plain
from foldwise.core.top_k import Values
from foldwise.metrics.formulas import Thresholds
from foldwise.targets.classification import Classification, likeliest
from foldwise.targets.labels import LabelColumns, class_numbers, found_classes, names_in, natural_order
from foldwise.targets.matrix import Cells, Labels, dense, one_hot
from foldwise.targets.order import negative_and_positive
from foldwise.targets.sample import SampleSubmission


class Multiclass(Classification):
    name = "multiclass"
    default_metric = "accuracy"
    exclusive = one_hot = True
    has_thresholds = False

    @classmethod
    def infer(cls, columns: LabelColumns) -> dict[str, object]:
        is_one_hot = len(columns.names) > 1
        classes, shown = columns.names if is_one_hot else columns.declared or _classes(columns), columns.shown
        is_named = not any(are_numbers([name]) for name in classes)
        if not (shown and are_numbers(shown) and is_named) or match(columns.asked.columns, classes):
            return {"outputs": classes}
        wants_probability = not (columns.scores_labels and are_whole(shown))
        if len(classes) == 2 and (wants_probability or columns.from_names):
            pair = negative_and_positive(columns, classes)
            fields = {"outputs": pair, "classes": pair, "numbered": columns.from_names}
            return fields | {"targets": pair} if is_one_hot else fields
        if columns.from_names and not columns.declared:
            raise InputError(
                f"The sample submission wants numbers, such as {min(shown)}, and the classes in "
                f"{columns.table.name} have names: {some(classes, 12)}.",
                "List them in task.classes, starting with number 0, or give each its number with "
                f"task.remap: {{{columns.names[0]}: {{{classes[0]}: NUMBER}}}}.",
            )
        return {"outputs": classes, "numbered": columns.from_names}

    def encode(self, table: Table, remedy: str) -> Cells:
        task = self.task
        if task.encoding == "column":
            return one_hot(class_numbers(table, task.targets[0], task.outputs, remedy), len(task.outputs))
        labels = super().encode(table, remedy)
        if (wrong := labels.sum(1) != 1).any():
            raise InputError(
                f"{table.name}, row {table.frame.index[wrong].min()}: a multiclass row needs exactly one 1 "
                f"among {some(task.targets)} ({wrong.sum():,} of {len(table):,} rows do not have that).",
                "Correct it, or set task.kind=multilabel.",
            )
        return labels

    def confidence(self, values: np.ndarray) -> np.ndarray:
        return top_k.highest(values)[1] if top_k.is_top_k(values) else values.max(1)

    def pseudo_labels(self, teachers: Sequence[Values]) -> tuple[Labels, np.ndarray]:
        if not self.task.top_k:
            return super().pseudo_labels(teachers)
        confidence = self.confidence(mean := top_k.mean(teachers))
        mean.data /= mean.sum(axis=1)[top_k.row_of_each(mean)]  # The kept classes share what the others had.
        return Labels.of(mean), confidence

    def decide(self, values: Values, thresholds: Thresholds = None) -> Values:
        if top_k.is_top_k(values):
            return one_hot(top_k.highest(values)[0], values.shape[1])
        return likeliest(values).astype(np.float32)

    def errors(self, labels: np.ndarray, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        if top_k.is_top_k(values):
            true, said = (top_k.highest(one)[0] for one in (labels, self.decide(values, thresholds)))
            return (self.confidence(values) * (true != said))[:, None]
        return super().errors(labels, values, thresholds) * (labels < 0.5)

    def captions(self, labels: np.ndarray, values: np.ndarray) -> tuple[str, str]:
        names = self.task.outputs
        return names[labels.argmax()], f"{names[values.argmax()]} ({values.max():.0%})"

    def answer_columns(self) -> Sequence[str]:
        return self.task.targets if self.metric.needs_decisions or self.metric.guesses else self.task.outputs

    def answers(self, sample: SampleSubmission, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        if not self._wants_names(sample):
            values = dense(values)
        is_second_class = not (sample.by_output or self._wants_names(sample))
        return values[:, 1:] if is_second_class else super().answers(sample, values, thresholds)

    def _guesses(self, sample: SampleSubmission) -> int:
        """As many as the metric counts, or else as the sample lists. Its placeholders need not be classes."""
        classes = set(self._written)
        separator = self._separator(sample)
        lists = [names_in(text, separator) for text in sample.shown - classes]
        shown = [len(names) for names in lists if classes.intersection(names) or are_whole(names)]
        return min(self.metric.guesses or max(shown, default=1) or 1, len(classes))

    def _chosen(
        self, sample: SampleSubmission, values: Values, thresholds: Thresholds
    ) -> Iterable[np.ndarray]:
        if top_k.is_top_k(values):
            return [row[row >= 0] for row in top_k.ranked(values, self._guesses(sample))[0]]
        return np.argsort(-values, axis=1, kind="stable")[:, : self._guesses(sample)]

    def _wants_names(self, sample: SampleSubmission) -> bool:
        """With two classes, an only column may instead be for the second's probability."""
        may_be_probability = len(self.task.outputs) == 2 and are_numbers(sample.shown)
        wants_labels = bool(self.metric.guesses) or self._wants_labels(sample)
        return not sample.by_output and (not may_be_probability or wants_labels)


def _classes(columns: LabelColumns) -> tuple[str, ...]:
    train, column, found = columns.table, columns.names[0], found_classes(columns)
    asked = tuple(map(plain, columns.asked.columns))
    if len(asked) > 1 and len(set(asked) & set(found)) > len(found) / 2:
        return natural_order(asked)  # It may name a class that no training row has.
    if len(found) < 2:
        raise InputError(
            f'{train.name}: every row\'s {column} is "{found[0]}", so there is nothing to learn.',
            "Check task.target.",
        )
    return found
