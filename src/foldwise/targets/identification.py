"""Which individual a photo shows: the one with the most similar training photo, or a new one."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from foldwise.core import top_k
from foldwise.core.errors import InputError
from foldwise.core.table import each_distinct, plain
from foldwise.core.top_k import TopK, Values
from foldwise.metrics.formulas import Thresholds
from foldwise.metrics.metric import Metric, guesses_of
from foldwise.targets.labels import LabelColumns, found_classes, names_in
from foldwise.targets.matrix import Cells, Labels, dense, one_hot
from foldwise.targets.multiclass import Multiclass
from foldwise.targets.output import OutputTransform
from foldwise.targets.sample import SampleSubmission

_NEW = 0
"""The place of task.new_label among the outputs."""
_THRESHOLD, _TRIALS = 0.5, 64
_SOUNDS_NEW = re.compile(r"(new|unknown)([\W_].*)?", re.I)


class Identification(Multiclass):
    """A prediction is a cosine for each individual. The new one's is the threshold, the same in every row."""

    name = "identification"
    default_metric = "map_at_k"
    has_gallery = True

    @classmethod
    def infer(cls, columns: LabelColumns) -> dict[str, object]:
        table, column, new = columns.table, columns.only_name(cls.name), columns.new_label
        named = table.take(np.flatnonzero(each_distinct(plain, table[column]) != new))
        known = [
            name for name in columns.declared or found_classes(replace(columns, table=named)) if name != new
        ]
        if len(known) < 2:
            raise InputError(f"{table.name} names fewer than two individuals.", "Check task.target.")
        shown = {name for text in columns.shown for name in names_in(text)}
        is_used = len(named) < len(table) or new in shown
        if not is_used and (likely := next(filter(_SOUNDS_NEW.fullmatch, [*known, *sorted(shown)]), None)):
            columns.warnings.append(
                f'"{likely}" is not taken to mean a new individual. If it does, set task.new_label={likely}.'
            )
        return {"outputs": (*filter(None, [new]), *known), "new_label": new}

    @cached_property
    def metric(self) -> Metric:
        metric = Metric.of(self)
        return replace(metric, needs_decisions=True) if metric.guesses else metric

    @property
    def has_thresholds(self) -> bool:  # type: ignore[override]
        return bool(self.task.new_label)

    def teaches(self, labels: Labels) -> np.ndarray:
        """New individuals are not one individual, and may even show a known one that nobody recognised."""
        return top_k.highest(TopK(labels.cells))[0] != (_NEW if self.task.new_label else -1)

    def output_transform(self, labels: Labels) -> OutputTransform:
        absent = np.flatnonzero(labels.totals() == 0).tolist()
        return OutputTransform(link="arcface", names=list(self.task.outputs), absent=absent)

    def held_out(self, labels: Labels, rows: np.ndarray, folds: np.ndarray) -> Cells:
        """An individual whose every photo is in one fold is new to that fold's model."""
        cells = super().held_out(labels, rows, folds)
        if not self.task.new_label:
            return cells
        classes = top_k.highest(cells)[0]
        _, pair, together = np.unique(
            np.stack([classes, folds]), axis=1, return_inverse=True, return_counts=True
        )
        is_known = labels.totals()[classes] > together[pair.ravel()]
        return one_hot(np.where(is_known, classes, _NEW), cells.shape[1])

    def decide(self, values: Values, thresholds: Thresholds = None) -> Values:
        """For a metric of several guesses, the values that rank them."""
        ranking = self._with_new(TopK(values), thresholds)
        chosen = ranking if guesses_of(self.task) else super().decide(ranking)
        return chosen if top_k.is_top_k(values) else dense(chosen)

    def tune(self, labels: Cells, values: Values, start: np.ndarray | None = None) -> np.ndarray:
        steps = np.unique(np.quantile(top_k.highest(values)[1], np.linspace(0, 1, _TRIALS)))
        cuts = np.concatenate([steps[:1] / 2, (steps[1:] + steps[:-1]) / 2, steps[-1:] + 1e-6])
        return self._best(labels, values, np.array([_THRESHOLD]), start, *cuts[:, None])

    def describe_thresholds(self, thresholds: Sequence[float]) -> str:
        return f"{self.task.new_label} ranks above any individual whose cosine is under {thresholds[0]:.3f}."

    def captions(self, labels: np.ndarray, values: np.ndarray) -> tuple[str, str]:
        names = self.task.outputs
        return names[labels.argmax()], f"nearest {names[values.argmax()]} ({values.max():.2f})"

    def _chosen(
        self, sample: SampleSubmission, values: Values, thresholds: Thresholds
    ) -> Iterable[np.ndarray]:
        return super()._chosen(sample, self._with_new(TopK(values), thresholds), thresholds)

    def _with_new(self, values: TopK, thresholds: Thresholds) -> TopK:
        if not self.task.new_label:
            return values
        named = values.astype(np.float64)
        named.data[named.indices == _NEW] = 0
        threshold = _THRESHOLD if thresholds is None else float(thresholds[0])
        return named + one_hot(np.full(values.shape[0], _NEW), values.shape[1]).astype(np.float64) * threshold
