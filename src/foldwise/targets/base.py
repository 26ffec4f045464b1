"""Everything that depends on the kind of task."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from foldwise.artifacts.top_k_file import as_frame
from foldwise.config.training import TrainConfig
from foldwise.core import csv, top_k
from foldwise.core.errors import InputError, some, suggest
from foldwise.core.missing import MISSING
from foldwise.core.table import Table
from foldwise.core.top_k import TopK, Values
from foldwise.metrics.formulas import Outputs, Part, Thresholds
from foldwise.metrics.metric import DECIDED, Metric
from foldwise.targets.labels import LabelColumns
from foldwise.targets.matrix import Cells, Labels
from foldwise.targets.output import OutputTransform
from foldwise.targets.sample import AGAIN, Listed, SampleSubmission

TRIALS = 192
"""Candidates in a pass of tuning, shared between the thresholds."""


class Target(Outputs):
    """Labels and predictions are float arrays of shape (rows, outputs). The defaults suit amounts."""

    name: ClassVar[str]
    """What task.kind calls it."""
    default_metric: ClassVar[str]
    has_thresholds: ClassVar[bool] = False
    takes_bounds: ClassVar[bool] = False
    has_gallery: ClassVar[bool] = False
    """Whether it is predicted by nearest neighbours among the training rows."""
    blend_rounds: ClassVar[int] = 30
    """How many members a greedy search picks. Each try costs a score."""
    libraries: ClassVar[frozenset[str]] = frozenset()
    """What its networks need beyond Kaggle's images, by the names that pip knows."""
    diagnostics: ClassVar[tuple[str, ...]] = ()
    """Which of the report's charts show where predictions go wrong."""

    @classmethod
    def infer(cls, columns: LabelColumns) -> dict[str, object]:
        """The fields of its Task, where the outputs are not simply the label columns."""
        return {}

    @abstractmethod
    def encode(self, table: Table, remedy: str) -> Cells:
        """The table's labels, as float32. `remedy` is for a label outside the classes."""

    @abstractmethod
    def strata(self, labels: Cells, folds: int) -> tuple[list[str], Cells]:
        """What folds should share evenly: names, and which rows have each, as bools (rows, names).

        Pass `Labels.cells`, so that classes stay sparse.
        """

    @abstractmethod
    def output_transform(self, labels: Labels) -> OutputTransform:
        """Its link picks the loss. `labels` are the training rows'."""

    @abstractmethod
    def errors(self, labels: np.ndarray, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        """How wrong each output of each row is; 0 where it is right."""

    @abstractmethod
    def captions(self, labels: np.ndarray, values: np.ndarray) -> tuple[str, str]:
        """One row's truth and prediction, to stand under its photo."""

    @cached_property
    def metric(self) -> Metric:
        return Metric.of(self)

    @property
    def class_names(self) -> Sequence[str]:
        """One for each column of `as_classes`."""
        return self.task.outputs

    @property
    def positive(self) -> str | None:
        """Of two named classes, the one that a single probability is about."""
        return self.task.classes[1] if self.has_classes and self.task.classes else None

    @property
    def parts(self) -> Sequence["Part[Target]"]:
        """Its heads. A plain task is its own only one."""
        return [Part(self.task.targets[0], self, slice(0, len(self.task.outputs)))]

    def normalised(self, values: np.ndarray) -> np.ndarray:
        """After ranks or a maximum, probabilities that must add up to 1 do so again."""
        if not self.one_hot:
            return values
        return (values + 1e-12) / (values + 1e-12).sum(axis=1, keepdims=True)

    def class_weights(self, train: TrainConfig, head: OutputTransform, targets: Labels) -> np.ndarray | None:
        """One weight an output: of that class, or of a label's positives against its negatives."""
        if train.class_weights is None:
            return None
        if not self.has_classes and head.link != "softmax":
            raise InputError(
                f"train.class_weights need classes, and the task is {self.name}.", "Remove them."
            )
        if train.class_weights == "balanced":
            rows, counts = len(targets), np.maximum(targets.totals(), 1)
            fair = np.maximum(rows - counts, 1) if head.link == "sigmoid" else rows / len(counts)
            return (fair / counts).astype(np.float32)
        names = self.class_names if head.link == "sigmoid" else head.names
        for name in train.class_weights.keys() - set(names):
            raise InputError(f'train.class_weights: there is no class "{name}".', suggest(name, names))
        weights = np.array([train.class_weights.get(name, 1.0) for name in names], np.float32)
        return weights[1:] / weights[0] if len(names) > len(head.names) else weights

    def sampling_weights(self, labels: Labels) -> np.ndarray:
        """A weight for each row, so that every class is drawn equally often."""
        raise InputError(f"train.balanced_sampling needs classes, and the task is {self.name}.", "Remove it.")

    def teaches(self, labels: Labels) -> np.ndarray:
        """Which of these training rows are learned from."""
        return np.ones(len(labels), bool)

    def held_out(self, labels: Labels, rows: np.ndarray, folds: np.ndarray) -> Cells:
        """The right answers for `rows`, each held out by its fold. `labels` are the whole competition's."""
        return self.like_predictions(labels, rows)

    def like_predictions(self, labels: Labels, rows: np.ndarray) -> Cells:
        """The labels of `rows`, which are sparse where the predictions are."""
        return TopK(labels.cells[rows]) if self.task.top_k else labels[rows]

    def pseudo_labels(self, teachers: Sequence[Values]) -> tuple[Labels, np.ndarray]:
        """The teachers' mean as labels, and its `confidence`."""
        return Labels.of(mean := np.mean(teachers, 0)), self.confidence(mean)

    def prior(self, labels: Labels) -> np.ndarray:
        """The prediction for a row whose image cannot be read."""
        return self.as_prediction(labels.mean())

    def as_prediction(self, means: Sequence[float] | np.ndarray) -> np.ndarray:
        """One row's, where only each output's mean is known."""
        return np.asarray(means)

    def repeated(self, prediction: np.ndarray, rows: int) -> Values:
        """One row's `prior` for every row, in the form that this task's predictions have."""
        return top_k.repeated(prediction, rows, self.task.top_k)

    def filled(self, values: Values, present: np.ndarray, prediction: np.ndarray) -> Values:
        """`values` on the rows that are `present`, and `prediction` on the others."""
        return top_k.filled(values, present, prediction, self.task.top_k)

    def frame(self, values: Values) -> pd.DataFrame:
        """A column for each output, or else each row's likeliest classes."""
        if self.task.top_k:
            return as_frame(values, self.task)
        return pd.DataFrame(values, columns=list(self.task.outputs))

    def written(self, frame: pd.DataFrame, tuned: Callable[[], Thresholds]) -> pd.DataFrame:
        """Predictions for loose images, as a CSV holds them. `tuned` looks the run's thresholds up."""
        return frame

    def returned(self, frame: pd.DataFrame) -> pd.DataFrame | list[np.ndarray]:
        """The same, as Python gets them."""
        return frame

    def wholes(self, labels: Labels, neighbours: int) -> np.ndarray | None:
        """A name for each row, where rows of one name must share a fold."""
        return None

    def overlay(
        self, picture: np.ndarray, labels: np.ndarray, values: np.ndarray, thresholds: Thresholds
    ) -> np.ndarray:
        """A row's small RGB picture, with whatever of its truth and prediction can be drawn on it."""
        return picture

    def confidence(self, values: np.ndarray) -> np.ndarray:
        """How sure each row's prediction is, up to 1."""
        return np.ones(len(values))

    def likelihoods(self, labels: np.ndarray, values: np.ndarray) -> np.ndarray:
        """How likely the predictions make each label: a column for each that can be wrong on its own."""
        errors = np.abs(values - labels)[:, : len(self.task.targets)].astype(np.float64)
        scale = errors.mean(axis=0) + 1e-9
        return np.exp(-errors / scale) / (2 * scale)

    def chances(self, labels: np.ndarray, prior: np.ndarray) -> np.ndarray:
        """`likelihoods`, for labels that were drawn with no look at the image."""
        amounts = labels[:, : len(self.task.targets)].astype(np.float64)
        return np.ones_like(amounts) / (np.ptp(amounts, axis=0) + 1e-3)

    def tune(self, labels: np.ndarray, values: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """Thresholds for `decide` that score no worse on these rows than `start` or the defaults."""
        return np.empty(0)

    def by_head(self, thresholds: Thresholds) -> Iterator[tuple["Part[Target]", np.ndarray | None]]:
        """Each of `parts`, with its own thresholds."""
        yield self.parts[0], None if thresholds is None else np.asarray(thresholds)

    def describe_thresholds(self, thresholds: Sequence[float]) -> str:
        if len(cuts := set(thresholds[: len(self.task.outputs)])) == 1:
            return f"Threshold: {cuts.pop():.3f}."
        named = zip(self.task.outputs, thresholds, strict=False)
        return f"Thresholds: {', '.join(f'{name} {cut:.3f}' for name, cut in named)}."

    def spelled(self, cells: pd.Series) -> np.ndarray | None:
        """The labels in a column of class names, as a submission has. None if it holds anything else."""
        return None

    def answer_columns(self) -> Sequence[str]:
        """Of the submission, where the competition has no sample."""
        return self.task.targets

    def rows_for(self, ids: np.ndarray, id_column: str, header: Sequence[str]) -> dict[str, np.ndarray]:
        """The columns that say what each row asks for, where the competition's sample has no rows."""
        if self.task.encoding == "long":
            ids = np.array([f"{image}_{output}" for image in ids for output in self.task.outputs], object)
        return {id_column: ids}

    def sample(self, table: Table, listed: Listed | None = None) -> SampleSubmission:
        if not self.can_answer(sample := SampleSubmission(table, self.task, listed)):
            raise InputError(
                f"{table.name} asks for {some(sample.answers, 12)}, and this {self.name} task predicts "
                f"{some(self.task.outputs, 12)}.",
                "Check task.target, task.kind and task.sample_submission.",
            )
        return sample

    def can_answer(self, sample: SampleSubmission) -> bool:
        return sample.by_output

    def answers(self, sample: SampleSubmission, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        """The cells of the sample's answer columns, from the predictions for each of its rows."""
        values = self._as_submitted(sample, values, thresholds)
        if sample.is_long:
            return np.take_along_axis(values, sample.row_outputs()[:, None], axis=1)
        return values[:, sample.outputs]

    def check_answers(self, sample: SampleSubmission, table: Table, column: str) -> None:
        """Raise unless the submission's column holds only what `answers` may write."""
        table.refuse(column, table.frame[column].isin(MISSING).to_numpy(), "is not a number", AGAIN)
        values = csv.numbers(table.frame, column, table.name)
        if self.has_classes:
            table.refuse(column, (values < 0) | (values > 1), "is not between 0 and 1", AGAIN)

    def _wants_labels(self, sample: SampleSubmission) -> bool:
        """Placeholders of 0 say nothing, so the metric decides; a fraction does say."""
        return self.metric.needs_decisions and (
            DECIDED in self.task.metric.args or not sample.shows_fractions
        )

    def _as_submitted(
        self, sample: SampleSubmission, values: np.ndarray, thresholds: Thresholds
    ) -> np.ndarray:
        if self._wants_labels(sample):
            return self.decide(values, thresholds).astype(np.int64)
        return values.clip(0, 1) if self.has_classes else values

    def _best(self, labels: np.ndarray, values: np.ndarray, *trials: np.ndarray | None) -> np.ndarray:
        """The first of the best, so that a threshold moves only for a gain."""
        given = (cuts for cuts in trials if cuts is not None)
        return max(given, key=lambda cuts: self.metric.merit(self.metric(labels, values, cuts)))


def varied(thresholds: np.ndarray, where: int | slice, cuts: np.ndarray) -> np.ndarray:
    trials = np.tile(thresholds, (len(cuts), 1))
    trials[:, where].T[...] = cuts
    return trials
