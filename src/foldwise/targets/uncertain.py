"""An amount and its standard deviation, learned together by their Laplace likelihood."""

from collections.abc import Sequence

import numpy as np

from foldwise.core.names import match
from foldwise.core.table import Table
from foldwise.metrics.formulas import Thresholds
from foldwise.targets.labels import LabelColumns
from foldwise.targets.matrix import Labels
from foldwise.targets.output import OutputTransform
from foldwise.targets.regression import Regression
from foldwise.targets.sample import SampleSubmission

_FACTORS = 2 ** np.linspace(-4, 4, 65)


class Uncertain(Regression):
    """A label's second column is 0. The one threshold is a factor on every standard deviation."""

    name = "uncertain"
    default_metric = "laplace"
    has_spread = True
    takes_bounds = False

    @classmethod
    def infer(cls, columns: LabelColumns) -> dict[str, object]:
        name, asked = columns.only_name(cls.name), columns.asked.columns
        others = [column for column in asked if match([column], [name]) is None]
        spread = others[0] if len(asked) == 2 and len(others) == 1 else f"{name}_sigma"
        return super().infer(columns) | {"outputs": (name, spread), "encoding": "columns"}

    def encode(self, table: Table, remedy: str) -> np.ndarray:
        return np.pad(super().encode(table, remedy), ((0, 0), (0, 1)))

    def output_transform(self, labels: Labels) -> OutputTransform:
        plain = super().output_transform(labels)
        assert plain.scale
        return plain.model_copy(update={"link": "laplace", "scale": [plain.scale[0]] * 2})

    def prior(self, labels: Labels) -> np.ndarray:
        return np.array([labels.mean()[0], labels[:][:, 0].std()], np.float32)

    def decide(self, values: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        return values if thresholds is None else values * [1, thresholds[0]]

    def tune(self, labels: np.ndarray, values: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        return self._best(labels, values, np.ones(1), start, *_FACTORS[:, None])

    def describe_thresholds(self, thresholds: Sequence[float]) -> str:
        return f"{self.task.outputs[1]} is multiplied by {thresholds[0]:.3f}."

    def errors(self, labels: np.ndarray, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        return np.abs(values - labels)[:, :1] / np.maximum(self.decide(values, thresholds)[:, 1:], 1e-9)

    def captions(self, labels: np.ndarray, values: np.ndarray) -> tuple[str, str]:
        return f"{labels[0]:.4g}", f"{values[0]:.4g} \N{PLUS-MINUS SIGN} {values[1]:.3g}"

    def answer_columns(self) -> Sequence[str]:
        return self.task.outputs

    def _as_submitted(
        self, sample: SampleSubmission, values: np.ndarray, thresholds: Thresholds
    ) -> np.ndarray:
        return self.decide(values, thresholds)
