"""The kind of task and its outputs, from the labels, the sample submission and the metric."""

import re
from dataclasses import replace

import numpy as np

from foldwise.artifacts.task import Task
from foldwise.config.heads import ScoredHead
from foldwise.config.section import Spec
from foldwise.config.task import TaskConfig
from foldwise.core.errors import InputError
from foldwise.core.missing import MISSING
from foldwise.core.table import Table, are_numbers, are_whole, plain
from foldwise.metrics.formulas import BUILT_IN
from foldwise.metrics.masks import MASK_METRICS
from foldwise.targets import kinds, metric_for, target_for
from foldwise.targets.compact import top_k_for
from foldwise.targets.labels import (
    LabelColumns,
    are_flags,
    flags,
    names_in,
    require_short_names,
    separator_of,
)
from foldwise.targets.multiclass import Multiclass
from foldwise.targets.order import check_order

_AMOUNT = re.compile(r"-?(\d{1,3}([\s.,']\d{3})+|\d+)([.,]\d+)?")
_MOST_OBVIOUS_CLASSES = 20
_FEWEST_RUNS = 10


class MasksFound(InputError):
    """The labels look like run lengths, and the config does not say that they are."""


def infer_task(config: TaskConfig | ScoredHead, id_column: str, columns: LabelColumns) -> Task:
    if isinstance(config, TaskConfig) and config.new_label:
        columns = replace(columns, new_label=plain(config.new_label))
    targets, kind = columns.names, config.kind or _kind_for(config, columns)
    if kinds()[kind].has_gallery and isinstance(config, ScoredHead):
        raise InputError(f"A head cannot be of the kind {kind}.", "Make it the task's only label.")
    if columns.new_label and not kinds()[kind].has_gallery:
        raise InputError(f"task.new_label is for identification, and the task is {kind}.", "Remove it.")
    if config.bounds and not kinds()[kind].takes_bounds:
        raise InputError(f"task.bounds is for a regression, and the task is {kind}.", "Remove it.")
    known = BUILT_IN.get(config.metric.name if config.metric else kinds()[kind].default_metric)
    own = kinds()[kind].infer(replace(columns, scores_labels=bool(known and known.needs_decisions)))
    fields = {"outputs": targets, "targets": targets, "encoding": "columns" if len(targets) > 1 else "column"}
    task = _task(config, kind, id=id_column, **fields | own)
    require_short_names((*task.outputs, *task.classes), columns)
    if not kinds()[kind].has_gallery:
        check_order(columns, metric_for(task))
    if not set(columns.declared) <= {*task.outputs, *task.classes}:
        columns.warnings.append(f"task.classes has no effect: this {kind} task has no column of class names.")
    if columns.separator not in (None, task.separator):
        columns.warnings.append(f"task.separator has no effect: this {kind} task has no lists of labels.")
    kept = top_k_for(config, target_for(task), columns) if isinstance(config, TaskConfig) else 0
    return task.model_copy(update={"top_k": kept})


def _kind_for(config: TaskConfig | ScoredHead, columns: LabelColumns) -> str:
    known = BUILT_IN.get(config.metric.name) if config.metric else None
    if columns.new_label:
        return "identification"
    if (config.metric and config.metric.name in MASK_METRICS) or _are_runs(columns.table[columns.names[0]]):
        raise MasksFound(
            f'{columns.table.name}: "{columns.names[0]}" seems to hold masks, which are never inferred.',
            "Set task.kind=segmentation and task.masks.order, as in docs/masks.md. Or set another kind.",
        )
    if config.bounds:
        return "regression"
    if known and len(only := [name for name, kind in kinds().items() if known.fits(kind)]) == 1:
        return only[0]
    if len(columns.names) > 1:
        is_soft = config.metric and config.metric.name == kinds()["soft"].default_metric
        return "soft" if is_soft else _kind_of_columns(columns.table, columns.names)
    return _kind_of_column(columns, config.metric)


def _are_runs(cells: np.ndarray) -> bool:
    """Whether the lists are all of whole numbers in pairs, and some are long."""
    lists = [words for text in cells[:1000] if len(words := text.split()) > 1]
    in_pairs = all(len(words) % 2 == 0 and "".join(words).isdigit() for words in lists)
    return in_pairs and any(len(words) >= 2 * _FEWEST_RUNS for words in lists)


def may_be_long(config: TaskConfig, train: Table, targets: tuple[str, ...]) -> bool:
    """Whether the labels could be those of a table with a row for each image and label."""
    first = train[targets[0]][:1000]
    mostly_flags = sum(are_flags([plain(text)]) for text in first) >= 0.8 * len(first)
    return len(targets) == 1 and config.kind in (None, "multilabel") and mostly_flags


def long_task(config: TaskConfig, id_column: str, targets: tuple[str, ...], outputs: tuple[str, ...]) -> Task:
    return _task(config, "multilabel", id=id_column, targets=targets, outputs=outputs, encoding="long")


def task_of_cells(task: Task) -> Task:
    """The long form before it is folded up: a yes or a no for each IMAGE_LABEL."""
    return task.model_copy(update={"kind": "binary", "outputs": task.targets[:1]})


def _task(config: TaskConfig | ScoredHead, kind: str, **fields: object) -> Task:
    """Its metric is known to exist and to fit, so that a typo fails before any long work."""
    task = Task.model_validate(
        {
            "kind": kind,
            "metric": config.metric or kinds()[kind].default_metric,
            "bounds": config.bounds,
            **fields,
        }
    )
    metric_for(task)
    return task


def _kind_of_columns(train: Table, targets: tuple[str, ...]) -> str:
    counts = [train.frame[column].value_counts() for column in targets]
    odd = sum(n for count in counts for text, n in count.items() if not are_flags([plain(text)]))
    # A stray 2 among flags is a mistake to name, and no reason to train a regression.
    if odd > max(1, len(train) * len(targets) / 100):
        return "regression"
    ones = sum(flags(train, column, "Correct it, or set task.kind=regression.") for column in targets)
    return "multiclass" if np.all(ones == 1) else "multilabel"


def _kind_of_column(columns: LabelColumns, metric: Spec | None) -> str:
    train, (column,), declared, asked = columns.table, columns.names, columns.declared, columns.asked
    values = train.distinct(column) - (set() if columns.from_names else MISSING.difference(declared))
    known = BUILT_IN.get(metric.name.lower()) if metric else None
    scores_classes = known and known.fits(Multiclass)
    if known and not scores_classes and not are_flags(values):
        return "ordinal" if declared and not are_numbers(declared) else "regression"
    if not (scores_classes or declared or columns.separator) and _have_thousands(values):
        return "regression"  # Which names the first such number.
    if columns.separator or (not columns.from_names and _are_lists(columns, values, bool(scores_classes))):
        return "multilabel"
    classes, shown = set(declared) or values, columns.shown
    if len(classes) == 2 and len(asked.columns) < 2:
        wants_probability = bool(shown) and are_numbers(shown) and not shown <= classes
        return "binary" if are_flags(classes) or wants_probability else "multiclass"
    numeric = [value for value in values if are_numbers([value])]
    if declared or len(asked.columns) > 1 or len(numeric) <= len(values) / 2:
        return "multiclass"
    if not are_whole(numeric):
        return "regression"
    if len(values) <= _MOST_OBVIOUS_CLASSES or scores_classes:
        return "multiclass"
    if are_numbers(shown) and not are_whole(shown):
        return "regression"
    raise InputError(
        f'{train.name}: "{column}" holds {len(values):,} whole numbers, which may be classes or amounts.',
        "Set task.kind to multiclass or regression.",
    )


def _have_thousands(values: set[str]) -> bool:
    """Whether they are amounts such as 1,463.25. With only spaces, 13 405 is a list of two labels."""
    odd = (value for value in values if not are_numbers([value]) and not value.replace(" ", "").isdigit())
    return all(map(_AMOUNT.fullmatch, values)) and any(odd)


def _are_lists(columns: LabelColumns, values: set[str], scores_classes: bool) -> bool:
    """Whether "scab rust" is two labels, as it is when they also come alone, and "Sugar beet" is not."""
    train, column, known = columns.table, columns.names[0], set(columns.declared or columns.asked.columns)
    if values <= known or (are_numbers(values) and not scores_classes):  # 1,5 is then one and a half.
        return False
    separator = separator_of(columns)
    lists = {value: names for value in values if len(names := names_in(value, separator)) > 1}
    if not (words := {word for names in lists.values() for word in names}):
        return False
    alone = len(words & values) / len(words)
    if alone > 0.5 or words <= known or are_numbers(words):
        return True
    if (alone == 0 or len(values) == 2) and separator.strip() in ("", ","):
        return False
    example = min(lists, key=lambda value: (values.isdisjoint(lists[value]), value))
    raise InputError(
        f'{train.name}: {column} "{example}" may be one class or several labels.',
        "Set task.kind to multiclass or multilabel.",
    )
