"""An amount for each label column. Under a metric that scores labels, the amounts are grades."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from foldwise.core import csv
from foldwise.core.errors import InputError, some
from foldwise.core.table import Table, are_numbers
from foldwise.metrics.formulas import Thresholds
from foldwise.targets.base import TRIALS, Target, varied
from foldwise.targets.labels import LabelColumns
from foldwise.targets.matrix import Cells, Labels, dense
from foldwise.targets.output import OutputTransform

_MOST_RANGES = 10
MOST_GRADES = 101


class Regression(Target):
    name = "regression"
    default_metric = "rmse"
    has_thresholds = takes_bounds = True
    diagnostics: ClassVar[tuple[str, ...]] = ("agreement",)

    @classmethod
    def infer(cls, columns: LabelColumns) -> dict[str, object]:
        table = columns.table
        if len(columns.names) == 1 and not any(
            are_numbers([text]) for text in table.distinct(columns.names[0])
        ):
            raise InputError(
                f'{table.name}: "{columns.names[0]}" holds names, and a regression needs numbers.',
                "If they are grades, set task.kind=ordinal, and list them from the lowest in task.classes.",
            )
        for column in columns.names:
            *others, last = csv.as_numbers(table[column])
            if len(others) > 3 and np.isclose(np.sum(others), last) and last > 2 * np.max(np.abs(others)):
                columns.warnings.append(
                    f"{table.name}, row {table.frame.index[-1]}: its {column} is the sum of all the others. "
                    "If it is a row of totals, remove it."
                )
        return {}

    def encode(self, table: Table, remedy: str) -> np.ndarray:
        columns = [csv.numbers(table.frame, column, table.name) for column in self.task.targets]
        low, high = self.task.bounds or (-np.inf, np.inf)
        for column, values in zip(self.task.targets, columns, strict=True):
            cause = f"is outside {low:g} to {high:g}"
            table.refuse(column, (values < low) | (values > high), cause, "Correct it, or task.bounds.")
        return np.stack(columns, 1).astype(np.float32)

    def strata(self, labels: Cells, folds: int) -> tuple[list[str], Cells]:
        names, columns = [], []
        ranges = int(np.clip(labels.shape[0] // (2 * folds), 1, _MOST_RANGES))
        for output, values in zip(self.task.targets, dense(labels).T, strict=False):
            starts = np.unique(np.sort(values)[np.arange(ranges) * len(values) // ranges])
            within = np.searchsorted(starts, values, side="right") - 1
            for at, start in enumerate(starts):
                columns.append(within == at)
                names.append(f"{output} {start:.4g} to {values[within == at].max():.4g}")
        return names, np.stack(columns, axis=1)

    def output_transform(self, labels: Labels) -> OutputTransform:
        if self.task.bounds:
            (low, high), names = self.task.bounds, list(self.task.outputs)
            return OutputTransform(link="sigmoid", names=names, offset=[low], scale=[high - low])
        offset, spread = labels[:].mean(0, np.float64).tolist(), labels[:].std(0, np.float64)
        scale = np.where(spread > 0, spread, 1.0).tolist()
        return OutputTransform(link="linear", names=list(self.task.outputs), offset=offset, scale=scale)

    def decide(self, values: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        """Thresholds are the lowest grade, then the cut above each (default: the nearest whole number)."""
        if thresholds is None:
            return np.rint(values)
        return (round(thresholds[0]) + np.digitize(values, thresholds[1:])).astype(np.float32)

    def tune(self, labels: np.ndarray, values: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        name, lowest, highest = self.metric.name, round(labels.min()), round(labels.max())
        if highest - lowest >= MOST_GRADES:
            raise InputError(
                f"task.metric: {name} scores grades, and the target runs from {lowest} to {highest}.",
                "Choose rmse or mae for a continuous target.",
            )
        halves = np.arange(lowest, highest) + 0.5
        # Predictions shrink towards the mean, so cuts that give each grade its true share are a good start.
        by_share = np.quantile(values, [(labels < half).mean() for half in halves])
        best = self._best(labels, values, np.append(lowest, halves), np.append(lowest, by_share), start)
        for k in [*range(1, len(best))] * 2:
            bounds = np.concatenate([[-np.inf], best[1:], [np.inf]])
            between = values[(values > bounds[k - 1]) & (values < bounds[k + 1])]
            if len(between):
                cuts = np.quantile(between, np.linspace(0, 1, max(TRIALS // len(best), 8)))
                best = self._best(labels, values, best, *varied(best, k, cuts))
        return best

    def describe_thresholds(self, thresholds: Sequence[float]) -> str:
        return f"Cuts between grades: {', '.join(f'{cut:.3f}' for cut in thresholds[1:])}."

    def errors(self, labels: np.ndarray, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        return np.abs(values - labels) / np.maximum(labels.std(axis=0), 1e-9)

    def captions(self, labels: np.ndarray, values: np.ndarray) -> tuple[str, str]:
        return some((f"{label:.4g}" for label in labels), 4), some((f"{value:.3g}" for value in values), 4)
