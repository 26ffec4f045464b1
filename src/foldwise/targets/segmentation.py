"""A mask for each class. Labels are arrays of Masks, and predictions arrays of Probabilities."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import cv2
import numpy as np
import pandas as pd

from foldwise.artifacts.task import MaskFormat
from foldwise.core import console, csv, plugins
from foldwise.core.decisions import Decision
from foldwise.core.errors import InputError, some
from foldwise.core.masks import Mask
from foldwise.core.probabilities import LEVELS, Probabilities
from foldwise.core.table import Table
from foldwise.metrics.formulas import Tally, Thresholds, mean_of
from foldwise.metrics.masks import MASK_METRICS, Overlaps, dice, scores_volumes
from foldwise.metrics.metric import Metric
from foldwise.targets.base import Target
from foldwise.targets.labels import LabelColumns, class_numbers
from foldwise.targets.mask_tuning import tuned
from foldwise.targets.matrix import Cells, Labels, dense
from foldwise.targets.output import OutputTransform
from foldwise.targets.sample import AGAIN, SampleSubmission

_KEY = "task.metric"
_AREA_BINS = 4
_ANY_SIZE = (1 << 25, 1 << 25)
_FOUND, _MISSED, _ADDED = (0, 200, 80), (40, 110, 255), (255, 50, 40)


class Segmentation(Target):
    """Its thresholds are a probability for each class, then each one's least area, then its least part."""

    name = "segmentation"
    default_metric = "dice"
    has_thresholds = True
    has_masks = True
    blend_rounds = 6
    libraries = frozenset({"segmentation-models-pytorch"})

    @classmethod
    def infer(cls, columns: LabelColumns) -> dict[str, object]:
        raise InputError("Masks cannot be one head of several.", "Set task.kind=segmentation.")

    @property
    def format(self) -> MaskFormat:
        assert self.task.masks
        return self.task.masks

    def encode(self, table: Table, remedy: str) -> Cells:
        raise NotImplementedError("Runs mean nothing without their images' sizes: see data/tables/masks.py.")

    def strata(self, labels: Cells, folds: int) -> tuple[list[str], Cells]:
        shares = dense(labels)
        names, members = ["empty"], [~shares.any(axis=1)]
        for name, share in zip(self.task.outputs, shares.T, strict=True):
            count = int(np.clip(np.count_nonzero(share) // (2 * folds), 1, _AREA_BINS))
            cuts = np.quantile(share[share > 0], np.arange(1, count) / count) if share.any() else []
            names += [f"{name}, area {k + 1} of {count}" if count > 1 else name for k in range(count)]
            members += [(share > 0) & (np.searchsorted(cuts, share) == k) for k in range(count)]
        used = np.flatnonzero(np.any(members, axis=1))
        return [names[k] for k in used], np.column_stack(members)[:, used]

    def output_transform(self, labels: Labels) -> OutputTransform:
        return OutputTransform(link="masks", names=list(self.task.outputs))

    def as_prediction(self, means: Sequence[float] | np.ndarray) -> np.ndarray:
        return np.full(len(self.task.outputs), Probabilities(), object)

    @cached_property
    def metric(self) -> Metric:
        name, args = self.task.metric.name, self.task.metric.args
        function = plugins.resolve(name, MASK_METRICS, _KEY)

        def formula(labels: np.ndarray, chosen: np.ndarray, **args: object) -> Tally:
            if plugins.is_plugin(name):
                return _by_image(partial(function, **args), labels, chosen)
            return function(Overlaps.of(labels, chosen), **args)

        labels = np.full((1, len(self.task.outputs)), Mask.of(np.eye(8), "rows"), object)
        plugins.call(formula, _KEY, labels, self.decide(self.as_prediction(())[None]), **args)
        higher = getattr(function, "higher_is_better", True)
        return Metric(self, name.rpartition(":")[2], higher, True, partial(formula, **args))

    def decide(self, values: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        return np.frompyfunc(Decision, 4, 1)(values, *self._cuts(thresholds))

    def tune(self, labels: np.ndarray, values: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """A plug-in's metric is tuned by Dice."""
        built_in = MASK_METRICS.get(self.task.metric.name)
        return tuned(partial(built_in, **self.task.metric.args) if built_in else dice, labels, values)

    def describe_thresholds(self, thresholds: Sequence[float]) -> str:
        words = (
            f"{name} {level / LEVELS:.2f}, {area:,.0f} px and {part:,.0f} px"
            for name, level, area, part in zip(self.task.outputs, *self._cuts(thresholds), strict=True)
        )
        return f"Threshold, least area and least part: {'; '.join(words)}."

    def errors(self, labels: np.ndarray, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        areas = Overlaps.of(labels, self.decide(values, thresholds))
        total = areas.true + areas.said
        return (total - 2 * areas.both) / np.maximum(total, 1)

    def captions(self, labels: np.ndarray, values: np.ndarray) -> tuple[str, str]:
        true, said = (sum(map(float, cells)) for cells in (labels, values))
        return f"{true:.1%} of it", f"{said:.1%}"

    def overlay(
        self, picture: np.ndarray, labels: np.ndarray, values: np.ndarray, thresholds: Thresholds
    ) -> np.ndarray:
        """Green where both agree, blue for what was missed, and red for what was added."""
        painted, size = picture.astype(np.float32), picture.shape[:2]
        for mask, decision in zip(labels, self.decide(values, thresholds), strict=True):
            true, said = _sampled(mask, size), _sampled(decision.mask(mask.order, mask.shape), size)
            for where, colour in ((true & said, _FOUND), (true & ~said, _MISSED), (said & ~true, _ADDED)):
                painted[where] = 0.55 * painted[where] + 0.45 * np.array(colour)
        return cv2.convertScaleAbs(painted)

    def written(self, frame: pd.DataFrame, tuned: Callable[[], Thresholds]) -> pd.DataFrame:
        cuts = tuned()
        console.say(
            "No thresholds are tuned yet: 0.5." if cuts is None else self.describe_thresholds([*cuts])
        )
        runs = self._runs(frame.to_numpy(), cuts, np.arange(frame.shape[1]))
        return pd.DataFrame(runs, frame.index, frame.columns)

    def returned(self, frame: pd.DataFrame) -> list[np.ndarray]:
        return [np.dstack([each.pixels() for each in row]) for row in frame.to_numpy()]

    def wholes(self, labels: Labels, neighbours: int) -> np.ndarray | None:
        """A scan, if its slices see each other or are scored together."""
        is_tied = neighbours or scores_volumes(self.task.metric)
        return np.array([mask.volume for mask in labels[:, 0]], object) if is_tied else None

    def rows_for(self, ids: np.ndarray, id_column: str, header: Sequence[str]) -> dict[str, np.ndarray]:
        if not (column := self.format.class_column and csv.find_column(header, self.format.class_column)):
            return super().rows_for(ids, id_column, header)
        classes = np.array(self.task.outputs, object)
        return {id_column: ids.repeat(len(classes)), column: np.tile(classes, len(ids))}

    def _runs(self, values: np.ndarray, thresholds: Thresholds, outputs: np.ndarray) -> np.ndarray:
        """As the competition writes them. `outputs` has the class of each of `values`."""
        levels, areas, parts = self._cuts(thresholds)

        def text(cell: Probabilities, output: int) -> str:
            mask = Decision(cell, levels[output], areas[output], parts[output]).mask(self.format.order)
            return mask.text(self.format.starts, self.format.empty)

        return np.frompyfunc(text, 2, 1)(values, outputs)

    def can_answer(self, sample: SampleSubmission) -> bool:
        if not (column := self._class_column(sample)):
            return sample.by_output
        self._classes(sample, column)
        return len(sample.answers) == 2

    def answers(self, sample: SampleSubmission, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        column = self._class_column(sample)
        if not (column or sample.is_long):
            return self._runs(values, thresholds, np.arange(values.shape[1]))[:, sample.outputs]
        asked = self._classes(sample, column) if column else sample.row_outputs()
        runs = self._runs(values[np.arange(len(values)), asked], thresholds, asked)
        return np.column_stack([sample.table[name] if name == column else runs for name in sample.answers])

    def check_answers(self, sample: SampleSubmission, table: Table, column: str) -> None:
        if column == self._class_column(sample):
            table.refuse(column, table[column] != sample.table[column], "is not the sample's", AGAIN)
            return
        wrong = np.array([not self._is_runs(text) for text in table[column]], bool)
        table.refuse(column, wrong, "is not a list of runs in order", AGAIN)

    def _is_runs(self, text: str) -> bool:
        try:
            return text == self.format.empty or bool(
                Mask.parse(text, _ANY_SIZE, "rows", self.format.starts).area
            )
        except ValueError:
            return False

    def _class_column(self, sample: SampleSubmission) -> str | None:
        return self.format.class_column and csv.find_column(sample.answers, self.format.class_column)

    def _classes(self, sample: SampleSubmission, column: str) -> np.ndarray:
        remedy = f"The training table has {some(self.task.outputs)}. List every class in task.classes."
        return class_numbers(sample.table, column, self.task.outputs, remedy)

    def _cuts(self, thresholds: Thresholds) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Those that are not given, as the least parts of an older blend, are at their defaults."""
        cuts = np.repeat([0.5, 0, 0], len(self.task.outputs))
        if thresholds is not None:
            cuts[: len(thresholds)] = thresholds
        probabilities, areas, parts = cuts.reshape(3, -1)
        return np.rint(probabilities * LEVELS).astype(int), areas, parts


def _by_image(function: Callable[..., float], labels: np.ndarray, chosen: np.ndarray) -> Tally:
    scores = []
    for masks, decisions in zip(labels, chosen, strict=True):
        said = [decision.mask(masks[0].order, masks[0].shape) for decision in decisions]
        scores.append(float(function(*(np.dstack([m.pixels() for m in each]) for each in (masks, said)))))
    return mean_of(np.array(scores))


def _sampled(mask: Mask, size: tuple[int, ...]) -> np.ndarray:
    """At the middles of a coarser grid, without decoding the rest."""
    y, x = (
        ((np.arange(new) + 0.5) * own / new).astype(int) for new, own in zip(size, mask.shape, strict=True)
    )
    flat = x * mask.shape[0] + y[:, None] if mask.order == "columns" else y[:, None] * mask.shape[1] + x
    return np.searchsorted(mask.edges, flat, "right") % 2 == 1
