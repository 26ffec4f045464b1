"""An amount for each label column. Under a metric that scores labels, the amounts are grades."""

from collections.abc import Sequence

import numpy as np

from foldwise.core import csv
from foldwise.core.errors import InputError, some
from foldwise.core.table import Table
from foldwise.metrics.formulas import Thresholds
from foldwise.targets.base import TRIALS, Target, varied
from foldwise.targets.labels import LabelColumns
from foldwise.targets.matrix import Cells, Labels
from foldwise.targets.output import OutputTransform

_MOST_RANGES = 10
_MOST_GRADES = 101


class Regression(Target):
    name = "regression"
    default_metric = "rmse"
    has_thresholds = True
    diagnostics = ("agreement",)

    @classmethod
    def infer(cls, columns: LabelColumns) -> dict[str, object]:
        table = columns.table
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
        return np.stack(columns, 1).astype(np.float32)

    def strata(self, labels: Cells, folds: int) -> tuple[list[str], Cells]:
        names, columns = [], []
        ranges = int(np.clip(len(labels) // (2 * folds), 1, _MOST_RANGES))
        for output, values in zip(self.task.outputs, labels.T, strict=True):
            starts = np.unique(np.sort(values)[np.arange(ranges) * len(values) // ranges])
            within = np.searchsorted(starts, values, side="right") - 1
            for at, start in enumerate(starts):
                columns.append(within == at)
                names.append(f"{output} {start:.4g} to {values[within == at].max():.4g}")
        return names, np.stack(columns, axis=1)

    def output_transform(self, labels: Labels) -> OutputTransform:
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
        if highest - lowest >= _MOST_GRADES:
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
