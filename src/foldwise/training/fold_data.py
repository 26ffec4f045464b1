"""What one fit learns from: its rows, their targets and their metadata."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Fit
from foldwise.config.recipe import Recipe
from foldwise.core import console
from foldwise.core.errors import InputError, suggest
from foldwise.core.table import Table
from foldwise.data.augment.masks import by_tile, made_up_targets
from foldwise.data.augment.scaling import statistics
from foldwise.data.competition import Competition
from foldwise.modeling.spec import Metadata, ModelSpec
from foldwise.runtime.job import Job, Sources
from foldwise.targets import target_for
from foldwise.targets.base import Target
from foldwise.targets.infer_heads import with_auxiliary
from foldwise.targets.matrix import Labels, one_hot
from foldwise.targets.output import OutputTransform


@dataclass(frozen=True)
class FoldData:
    """`targets` and `metadata` are indexed by the competition's row numbers."""

    spec: ModelSpec
    train: np.ndarray
    valid: np.ndarray
    targets: Labels
    metadata: np.ndarray
    class_weights: np.ndarray | None
    sampling_weights: np.ndarray | None
    """One for each of `train`."""
    positives: np.ndarray | None = None
    """Rows of which every batch gets the same number."""

    def targets_of(self, rows: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        """For a batch that brings none. The loader brings masks, so only a trial gets made-up ones."""
        if self.targets.masks is None:
            return self.targets[rows]
        return made_up_targets(len(rows), self.targets.shape[1], size)


def fold_data_for(job: Job, fit: Fit) -> FoldData:
    split = job.folds.split(fit.fold)
    labels, taught = _with_pseudo_labels(job, job.sources[fit])
    train = np.concatenate([split.train, taught])
    train = by_tile(train, labels.masks, job.recipe.input)
    data = _fold_data(job.recipe, job.competition, train[job.shards.usable[train]], split.valid, labels)
    if job.recipe.input.scale != "train":
        return data
    mean, std = (tuple(each.tolist()) for each in statistics(job.shards, data.train, job.recipe.input))
    return replace(data, spec=data.spec.model_copy(update={"mean": mean, "std": std}))


def trial_data(recipe: Recipe, competition: Competition) -> FoldData:
    """Over all training rows, which needs the tables only."""
    return _fold_data(recipe, competition, competition.train, competition.train[:0], competition.labels)


def _fold_data(
    recipe: Recipe, competition: Competition, train: np.ndarray, valid: np.ndarray, labels: Labels
) -> FoldData:
    """Whatever is fitted here is fitted on the `train` rows alone."""
    task, target = competition.task, target_for(competition.task)
    if target.has_gallery:
        _require_own_labels(recipe, target)
    if not len(train := train[target.teaches(labels.take(train))]):
        raise InputError("A fold has no training rows with a usable image.", "Add images, or use more folds.")
    sampling = target.sampling_weights(labels.take(train)) if recipe.train.balanced_sampling else None
    positives = None
    share = recipe.train.positive_share
    if share and (is_positive := _positive_rows(target, labels.take(train))) is not None:
        sampling = np.where(is_positive, share / is_positive.sum(), (1 - share) / (~is_positive).sum())
        positives = train[is_positive]
    if recipe.train.heads:
        target, labels = _with_auxiliary_heads(recipe, competition, labels)
    if recipe.train.fine_label:
        names, fine = _fine_classes(recipe, competition)
        head = OutputTransform.for_fine_label(names, fine[train], labels.take(train))
        targets = Labels.of(one_hot(fine, len(names)))
    else:
        head = target.output_transform(labels.take(train))
        targets = head.targets(labels)
    columns = _metadata_columns(recipe, competition)
    metadata = Metadata.fit(columns.iloc[train])
    spec = ModelSpec.of(recipe, task, head, metadata)
    weights = target.class_weights(recipe.train, head, targets.take(train))
    return FoldData(spec, train, valid, targets, metadata.encode(columns), weights, sampling, positives)


def _require_own_labels(recipe: Recipe, target: Target) -> None:
    train = recipe.train
    others = {
        "heads": train.heads,
        "fine_label": train.fine_label,
        "pseudo_labels": train.pseudo_labels.teachers,
    }
    for key in filter(others.get, others):
        raise InputError(f"train.{key} does not work with task.kind={target.name}.", "Remove it.")


def _positive_rows(target: Target, labels: Labels) -> np.ndarray | None:
    """None where the rows are all of one kind, as a fold's are if it holds out the only positive one."""
    if not (target.has_classes or target.has_masks) or target.one_hot:
        raise InputError(
            f"train.positive_share needs labels of yes or no, and the task is {target.name}.",
            "Remove it. train.balanced_sampling evens out several classes.",
        )
    cells: Any = labels.cells
    is_positive = (cells > (0 if target.has_masks else 0.5)).sum(1) > 0
    if is_positive.all() or not is_positive.any():
        lacking = "without" if is_positive.all() else "with"
        console.warn(f"train.positive_share is ignored: there is no training row {lacking} a positive label.")
        return None
    return is_positive


def _with_auxiliary_heads(recipe: Recipe, competition: Competition, labels: Labels) -> tuple[Target, Labels]:
    if recipe.train.fine_label:
        raise InputError(
            "train.fine_label takes the place of the task's labels, so train.heads cannot apply.",
            "Remove one of them. The fine label can be an auxiliary head in train.heads.",
        )
    frame = competition.columns.copy()
    frame.iloc[competition.test] = ""
    frame.index = np.concatenate([folder.lines for folder in competition.folders])
    name = " or ".join(folder.table for folder in competition.folders if "test" not in folder.config_key)
    task, labels = with_auxiliary(competition.task, labels, recipe.train.heads, Table(name, frame))
    return target_for(task), labels


def _with_pseudo_labels(job: Job, sources: Sources) -> tuple[Labels, np.ndarray]:
    """The labels with the teachers' mean for the test rows, and the test rows that they are sure of."""
    competition, labels = job.competition, job.competition.labels
    if not sources.teachers:
        return labels, competition.test[:0]
    ids = competition.ids[competition.test]
    parts = [Predictions.load(path, competition.task).take(ids).values for path in sources.teachers]
    taught, confidence = target_for(competition.task).pseudo_labels(parts)
    labels = Labels.joined([labels.take(slice(len(labels) - len(ids))), taught])
    sure = competition.test[confidence >= job.recipe.train.pseudo_labels.min_confidence]
    sure = np.intersect1d(sure, sources.teachable)
    console.say(f"Pseudo-labels: {len(sure):,} of {len(ids):,} test rows join the training rows.")
    return labels, sure


def _fine_classes(recipe: Recipe, competition: Competition) -> tuple[list[str], np.ndarray]:
    """The fine classes' names, and each row's place among them (-1 for a test row)."""
    if recipe.train.pseudo_labels.teachers:
        raise InputError(
            "train.pseudo_labels gives the task's labels, and train.fine_label needs finer ones.",
            "Use the fine label in the teachers, and remove it from this config.",
        )
    values = _column(competition, str(recipe.train.fine_label), "train.fine_label").to_numpy(object).copy()
    labelled = np.concatenate([competition.train, competition.extra])
    for row in labelled[values[labelled] == ""]:  # All that is known of such a row is the task's label.
        values[row] = f"(none, label {' '.join(f'{value:g}' for value in competition.labels[row])})"
    names = sorted(set(values[labelled]))
    return names, pd.Index(names).get_indexer(values)


def _metadata_columns(recipe: Recipe, competition: Competition) -> pd.DataFrame:
    for name in recipe.model.metadata:
        values = _column(competition, name, "model.metadata")
        if len(competition.test) > 1 and (values.iloc[competition.test] == "").all():
            raise InputError(
                f'model.metadata: no test row has a value for "{name}", so the validation score would lie.',
                "Remove it from model.metadata, or name the table that has it with task.test.",
            )
    return competition.columns[list(recipe.model.metadata)]


def _column(competition: Competition, name: str, key: str) -> pd.Series:
    if name not in competition.columns:
        others = list(competition.columns)
        remedy = suggest(name, others) if others else "The tables hold only ids and labels."
        raise InputError(f'{key}: the tables have no other column "{name}".', remedy)
    return competition.columns[name]
