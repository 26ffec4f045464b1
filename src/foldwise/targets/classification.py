"""What the kinds with classes share."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError, some
from foldwise.core.table import Table, each_distinct, plain
from foldwise.metrics.formulas import Thresholds
from foldwise.targets.base import TRIALS, Target, varied
from foldwise.targets.labels import flags, names_in, separator_in
from foldwise.targets.matrix import Cells, Labels
from foldwise.targets.output import OutputTransform
from foldwise.targets.sample import AGAIN, Listed, SampleSubmission

_MOST_OUTPUTS = 64
_FEWEST_POSITIVES = 10
"""With more outputs or fewer positives than these, a label keeps the threshold that all labels share."""


class Classification(Target):
    """By default each output is a yes or a no of its own."""

    has_classes = has_thresholds = True
    default_metric = "auc"
    diagnostics: ClassVar[tuple[str, ...]] = ("confusion", "roc")

    def encode(self, table: Table, remedy: str) -> Cells:
        return np.stack([flags(table, column, remedy) for column in self.task.targets], 1)

    def strata(self, labels: Cells, folds: int) -> tuple[list[str], Cells]:
        return list(self.task.outputs), labels >= 0.5

    def output_transform(self, labels: Labels) -> OutputTransform:
        return OutputTransform(link="softmax" if self.one_hot else "sigmoid", names=list(self.task.outputs))

    def sampling_weights(self, labels: Labels) -> np.ndarray:
        """A row counts as its rarest label, and having none is a class too."""
        cells = labels.cells
        rows, marks = (np.arange(len(labels)), cells.argmax(1)) if self.one_hot else (cells > 0.5).nonzero()
        weights = np.zeros(len(labels))
        np.maximum.at(weights, rows, 1 / np.bincount(marks)[marks])
        return np.where(weights > 0, weights, 1 / max((weights == 0).sum(), 1))

    def confidence(self, values: np.ndarray) -> np.ndarray:
        return np.maximum(values, 1 - values).min(1)

    def likelihoods(self, labels: np.ndarray, values: np.ndarray) -> np.ndarray:
        if self.one_hot:
            return np.exp((labels * np.log(values.clip(1e-30))).sum(axis=1, keepdims=True, dtype=np.float64))
        return 1 - np.abs(values - labels).astype(np.float64)

    def chances(self, labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
        return self.likelihoods(labels, prior[None])

    def decide(self, values: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        """A threshold an output (default 0.5). Where labels are written as names, one more may follow:
        a row left with no name gets its likeliest if it reaches that (default 0, always).
        """
        outputs = values.shape[1]
        cuts = np.full(outputs, 0.5) if thresholds is None else np.asarray(thresholds)
        chosen = values >= cuts[:outputs]
        if self.task.encoding == "names":
            empty = ~chosen.any(axis=1)
            last_resort = cuts[outputs] if len(cuts) > outputs else 0.0
            chosen[empty] = likeliest(values[empty]) & (values[empty] >= last_resort)
        return chosen.astype(np.float32)

    def tune(self, labels: np.ndarray, values: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        outputs = labels.shape[1]
        default = np.full(outputs, 0.5)
        if self.task.encoding == "names":
            default = np.append(default, 0.0 if labels.any(axis=1).all() else 1.0)
        positive = labels >= 0.5
        shared = _below(values[positive], values.ravel(), max(TRIALS // outputs, 24))
        best = self._best(labels, values, default, start, *varied(default, slice(outputs), shared))
        if 1 < outputs <= _MOST_OUTPUTS:
            for k in np.flatnonzero(positive.sum(axis=0) >= _FEWEST_POSITIVES).tolist():
                own = _below(values[positive[:, k], k], values[:, k], max(TRIALS // outputs, 12))
                best = self._best(labels, values, best, *varied(best, k, own))
        return best

    def errors(self, labels: np.ndarray, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        return np.abs(values - labels) * (self.decide(values, thresholds) != np.rint(labels))

    def spelled(self, cells: pd.Series) -> np.ndarray | None:
        if len(self.task.outputs) == 1:
            return None
        codes, texts = pd.factorize(cells)
        rows = []
        for text in texts:
            names = [plain(text)] if self.exclusive else names_in(text, self.task.separator)
            rows.append([self._places.get(name, -1) for name in names])
            if -1 in rows[-1]:
                return None
        marks = np.zeros((len(rows), len(self.task.outputs)))
        for row, places in zip(marks, rows, strict=True):
            row[places] = 1
        return marks[codes]

    def sample(self, table: Table, listed: Listed | None = None) -> SampleSubmission:
        sample = super().sample(table, listed)
        if self._wants_names(sample) and self._lists(sample):
            separator = self._separator(sample)
            for name in (name for name in self._written if (separator.strip() or " ") in name):
                raise InputError(
                    f'{table.name} joins classes with "{separator}", and "{name}" holds that too.',
                    "Set task.separator, or rename the class with task.remap.",
                )
        return sample

    def can_answer(self, sample: SampleSubmission) -> bool:
        return sample.by_output or len(sample.answers) == 1

    def answers(self, sample: SampleSubmission, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        if not self._wants_names(sample):
            return super().answers(sample, values, thresholds)
        names, rows = np.array(self._written, object), self._chosen(sample, values, thresholds)
        separator = self._separator(sample)
        return np.array([separator.join(names[row]) for row in rows], object)[:, None]

    def check_answers(self, sample: SampleSubmission, table: Table, column: str) -> None:
        if not self._wants_names(sample):
            return super().check_answers(sample, table, column)
        classes, several, mark = set(self._written), self._lists(sample), self._separator(sample).strip()

        def is_valid(text: str) -> bool:
            names = filter(None, text.split(mark or None)) if several else [text]
            return classes.issuperset(plain(name.strip()) for name in names)

        valid = each_distinct(is_valid, table[column], bool)
        if self.exclusive:  # Otherwise "none of them" is an answer.
            valid &= table[column] != ""
        return table.refuse(column, ~valid, f"is not among the classes, {some(sorted(classes), 12)}", AGAIN)

    def _wants_names(self, sample: SampleSubmission) -> bool:
        return not sample.by_output

    def _chosen(
        self, sample: SampleSubmission, values: np.ndarray, thresholds: Thresholds
    ) -> Iterable[np.ndarray]:
        """For each row, an index of the classes that it names."""
        return self.as_classes(self.decide(values, thresholds)) > 0

    def _guesses(self, sample: SampleSubmission) -> int:
        """How many classes a row lists, best first."""
        return 1

    def _lists(self, sample: SampleSubmission) -> bool:
        return not self.exclusive or self._guesses(sample) > 1

    def _separator(self, sample: SampleSubmission) -> str:
        """The sample's own where its lists show one, which may differ from the training table's."""
        classes = set(self._written)
        lists = set(sample.table[sample.answers[0]]) - classes
        if any(len(names := text.split()) > 1 and classes.issuperset(names) for text in lists):
            return " "
        own = self.task.separator
        return own if own.strip() and any(own in text for text in lists) else separator_in(lists) or own

    @cached_property
    def _written(self) -> Sequence[str]:
        """The classes as a submission writes them."""
        return [str(at) for at in range(len(self.class_names))] if self.task.numbered else self.class_names

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.task.outputs)}


def likeliest(values: np.ndarray) -> np.ndarray:
    return values.argmax(axis=1)[:, None] == np.arange(values.shape[1])


def _below(positives: np.ndarray, everything: np.ndarray, count: int) -> np.ndarray:
    """Cuts halfway between a positive row and the row under it: a best cut is always one of those."""
    if not len(positives):
        return np.empty(0)
    steps = np.unique(np.append(everything, 0.0))
    at = steps.searchsorted(np.unique(np.quantile(positives, np.linspace(0, 1, count), method="nearest")))
    return (steps[at] + steps[np.maximum(at - 1, 0)]) / 2
