"""Several labels of their own kinds, side by side. A row may lack the label of any head."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from scipy import sparse

from foldwise.artifacts.task import Task
from foldwise.config.training import TrainConfig
from foldwise.core.errors import InputError, suggest
from foldwise.core.missing import MISSING
from foldwise.core.names import places, squeezed
from foldwise.core.table import Table
from foldwise.metrics.formulas import Part, Thresholds
from foldwise.metrics.metric import Metric, scores_all_heads
from foldwise.targets import target_for
from foldwise.targets.base import Target
from foldwise.targets.labels import LabelColumns
from foldwise.targets.matrix import Cells, Labels, dense, side_by_side, spread_over
from foldwise.targets.output import OutputTransform, runs
from foldwise.targets.sample import SampleSubmission


class Multihead(Target):
    """Thresholds are each head's in turn, after their count."""

    name = "multihead"
    default_metric = "mean"
    has_heads = True

    @classmethod
    def infer(cls, columns: LabelColumns) -> dict[str, object]:
        raise InputError("task.kind is multihead, and task.heads is empty.", "Name the heads in task.heads.")

    @cached_property
    def parts(self) -> Sequence[Part[Target]]:
        spans = runs(len(head.task.outputs) for head in self.task.heads)
        pairs = zip(self.task.heads, spans, strict=True)
        return [Part(head.name, target_for(head.task), span, head.weight) for head, span in pairs]

    @cached_property
    def metric(self) -> Metric:
        if scores_all_heads(self.task.metric.name):
            return Metric.of(self)
        return Metric.mean_of(self, [part.target.metric for part in self.parts])

    @property
    def has_thresholds(self) -> bool:  # type: ignore[override]
        return any(_is_tuned(part.target) for part in self.parts)

    def encode(self, table: Table, remedy: str) -> Cells:
        known = [has_label(table, part.target.task) for part in self.parts]
        return side_by_side(
            [
                spread_over(part.target.encode(table.take(np.flatnonzero(rows)), remedy), rows)
                for part, rows in zip(self.parts, known, strict=True)
            ]
        )

    def strata(self, labels: Cells, folds: int) -> tuple[list[str], Cells]:
        names, blocks = [], []
        for part, rows, own in self._labelled(Labels.of(labels)):
            if len(rows):
                theirs, members = part.target.strata(own.cells, folds)
                names += [name if name.startswith(part.name) else f"{part.name}: {name}" for name in theirs]
                at, of = members.nonzero()
                cells = np.ones(len(at), bool), (rows[at], of)
                blocks.append(sparse.csr_array(cells, shape=(labels.shape[0], len(theirs))))
        return names, side_by_side(blocks)

    def output_transform(self, labels: Labels) -> OutputTransform:
        parts = {}
        for (part, rows, own), head in zip(self._labelled(labels), self.task.heads, strict=True):
            seen = own if len(rows) else Labels.of(np.zeros((1, own.shape[1]), np.float32))
            parts[part.name] = part.target.output_transform(seen).model_copy(
                update={"auxiliary": head.auxiliary}
            )
        return OutputTransform.of_heads(parts)

    def class_weights(self, train: TrainConfig, head: OutputTransform, targets: Labels) -> np.ndarray | None:
        """A class's weight holds in every scored head that has a class of that name."""
        if (wanted := train.class_weights) is None:
            return None
        if not any(part.target.has_classes for part in self.parts):
            return super().class_weights(train, head, targets)
        weights, unused = (
            np.ones(len(head.names), np.float32),
            set(wanted if isinstance(wanted, dict) else ()),
        )
        known = dense(targets.cells[:, len(head.names) :]) > 0
        for part, own, span, rows in zip(self.parts, head.parts.values(), head.spans, known.T, strict=True):
            if part.target.has_classes and not own.auxiliary:
                names = part.target.class_names
                if isinstance(wanted, dict):
                    train = train.model_copy(update={"class_weights": {n: wanted.get(n, 1.0) for n in names}})
                weights[span] = part.target.class_weights(train, own, targets.take(rows).columns(span))
                unused -= set(names)
        for name in unused:
            names = [name for part in self.parts for name in part.target.class_names]
            raise InputError(f'train.class_weights: there is no class "{name}".', suggest(name, names))
        return weights

    def sampling_weights(self, labels: Labels) -> np.ndarray:
        """A row counts as its rarest class in any head."""
        weights = np.zeros(len(labels))
        for part, rows, own in self._labelled(labels):
            if len(rows) and (part.target.has_classes or part.target.has_grades):
                weights[rows] = np.maximum(weights[rows], part.target.sampling_weights(own))
        if not weights.any():
            return super().sampling_weights(labels)
        return np.where(weights > 0, weights, 1 / (weights == 0).sum().clip(1))

    def prior(self, labels: Labels) -> np.ndarray:
        return np.concatenate([part.target.prior(own) for part, _, own in self._labelled(labels)])

    def confidence(self, values: np.ndarray) -> np.ndarray:
        return np.min([part.target.confidence(values[:, part.columns]) for part in self.parts], axis=0)

    def normalised(self, values: np.ndarray) -> np.ndarray:
        return np.hstack([part.target.normalised(values[:, part.columns]) for part in self.parts])

    def decide(self, values: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        """A head whose own metric scores probabilities keeps them."""
        together = scores_all_heads(self.task.metric.name)
        return np.hstack(
            [
                (part.target.decide if together else part.target.metric.answers)(
                    values[:, part.columns], cuts
                )
                for part, cuts in self.by_head(thresholds)
            ]
        )

    def tune(self, labels: np.ndarray, values: np.ndarray, start: np.ndarray | None = None) -> np.ndarray:
        """Each head on its own rows, so a head's count of thresholds depends on the labels alone."""
        found: list[float] = []
        for part, cuts in self.by_head(start):
            target, rows = part.target, part.known(labels)
            own = np.empty(0)
            if _is_tuned(target) and rows.any():
                own = target.tune(labels[rows, part.columns], values[rows, part.columns], cuts)
            found += [len(own), *own]
        return np.array(found)

    def by_head(self, thresholds: Thresholds) -> Iterator[tuple[Part[Target], np.ndarray | None]]:
        rest = np.zeros(len(self.parts)) if thresholds is None else np.asarray(thresholds)
        for part in self.parts:
            own, rest = np.split(rest[1:], [round(rest[0])])
            yield part, own if len(own) else None

    def describe_thresholds(self, thresholds: Sequence[float]) -> str:
        tuned = ((part, cuts) for part, cuts in self.by_head(thresholds) if cuts is not None)
        return "\n".join(
            f"{part.name}: {part.target.describe_thresholds(list(cuts))}" for part, cuts in tuned
        )

    def errors(self, labels: np.ndarray, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        errors = np.zeros((len(labels), len(self.parts)))
        for column, (part, cuts) in zip(errors.T, self.by_head(thresholds), strict=True):
            if (rows := part.known(labels)).any():
                own = labels[rows, part.columns], values[rows, part.columns]
                column[rows] = part.target.errors(*own, cuts).max(axis=1)
        return errors

    def captions(self, labels: np.ndarray, values: np.ndarray) -> tuple[str, str]:
        """Of the heads that are furthest off."""
        worst = np.argsort(-self.errors(labels[None], values[None], None)[0], kind="stable")
        parts = [part for at in worst if (part := self.parts[at]).known(labels[None])[0]][:3]
        pairs = {p.name: p.target.captions(labels[p.columns], values[p.columns]) for p in parts}
        true, said = ("; ".join(f"{name}: {pair[k]}" for name, pair in pairs.items()) for k in (0, 1))
        return true, said

    def answer_columns(self) -> Sequence[str]:
        columns: list[str] = []
        for part in self.parts:
            own = part.target.answer_columns()
            columns += [part.name] if len(own) == 1 else self.task.outputs[part.columns]
        return columns

    def can_answer(self, sample: SampleSubmission) -> bool:
        cells = sum(len(rows) * len(columns) for _, _, rows, columns in self._asked(sample))
        return cells == len(sample.table) * len(sample.answers)

    def answers(self, sample: SampleSubmission, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        cells, cuts = np.empty((len(values), len(sample.answers)), object), list(self.by_head(thresholds))
        for at, own, rows, columns in self._asked(sample):
            part, own_cuts = cuts[at]
            answers = part.target.answers(own, values[rows, part.columns], own_cuts)
            cells[np.ix_(rows, np.array(columns))] = (
                np.char.mod("%.9g", answers) if answers.dtype != object else answers
            )
        return cells

    def check_answers(self, sample: SampleSubmission, table: Table, column: str) -> None:
        for at, own, rows, columns in self._asked(sample):
            if sample.answers.index(column) in columns:
                self.parts[at].target.check_answers(own, table.take(rows), column)

    def _asked(
        self, sample: SampleSubmission
    ) -> Iterator[tuple[int, SampleSubmission, np.ndarray, list[int]]]:
        """For each head that the sample asks about: its number, its own sample, and where that lies."""
        heads = sample.row_outputs() if sample.is_long else None
        named = np.array(places(sample.answers, [part.name for part in self.parts], squeezed))
        outputs = np.array(places(sample.answers, self.task.outputs, squeezed))
        for at, part in enumerate(self.parts):
            rows, columns, names = np.arange(len(sample.table)), np.flatnonzero(named == at), sample.answers
            if heads is not None:
                rows, columns = np.flatnonzero(heads == at), np.arange(len(names))
            elif len(columns):
                names = [part.target.task.targets[0]]
            elif len(
                columns := np.flatnonzero((outputs >= part.columns.start) & (outputs < part.columns.stop))
            ):
                names = [part.target.task.outputs[k - part.columns.start] for k in outputs[columns]]
            else:
                columns = np.flatnonzero(np.array(places(names, part.target.task.outputs, squeezed)) >= 0)
                names = [names[k] for k in columns]
            if len(rows) and len(columns):
                frame = sample.table.frame[sample.answers].iloc[rows, columns].set_axis(names, axis=1)
                frame.insert(0, self.task.id, "", allow_duplicates=True)
                yield at, part.target.sample(Table(sample.table.name, frame)), rows, columns.tolist()

    def _labelled(self, labels: Labels) -> Iterator[tuple[Part[Target], np.ndarray, Labels]]:
        """Each head, the rows that have its label, and those labels."""
        for part in self.parts:
            own = labels.columns(part.columns)
            rows = np.flatnonzero(~own.unlabelled)
            yield part, rows, own.take(rows)


def _is_tuned(target: Target) -> bool:
    return target.has_thresholds and target.metric.needs_decisions


def has_label(table: Table, task: Task) -> np.ndarray:
    """An empty list of names is a label too."""
    gaps = MISSING - {*task.outputs, *task.classes, *[""] * (task.encoding == "names")}
    return ~table.frame[list(task.targets)].isin(gaps).all(axis=1).to_numpy()
