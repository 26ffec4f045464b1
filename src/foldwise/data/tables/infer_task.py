"""The kind of task and its outputs, from the labels, the sample submission and the metric."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Kind, Task
from foldwise.config.task import TaskConfig
from foldwise.core import csv
from foldwise.core.errors import InputError, some
from foldwise.data.tables import labels
from foldwise.data.tables.table import MISSING, Table, plain
from foldwise.metrics.metric import default_metric, metric_for

_MOST_OBVIOUS_CLASSES = 20
_REGRESSION_METRICS = ("rmse", "mae")
_CLASS_METRICS = ("accuracy", "balanced_accuracy", "auc", "log_loss", "f1", "kappa")


def make_task(config: TaskConfig, id_column: str, kind: Kind, **fields: object) -> Task:
    """A Task whose metric is known to exist and to fit, so that a typo fails before any long work."""
    task = Task.model_validate(
        {"id": id_column, "kind": kind, "metric": config.metric or default_metric(kind), **fields}
    )
    metric_for(task)
    return task


def infer_task(
    config: TaskConfig, train: Table, id_column: str, targets: tuple[str, ...], answers: pd.DataFrame
) -> Task:
    """`answers` is the sample submission without its ids."""
    if len(targets) > 1:
        kind = config.kind or _kind_of_columns(train, targets)
        if kind == "binary":
            raise InputError(
                f"task.kind is binary, and there are {len(targets)} target columns: {some(targets)}.",
                "Set task.target to one of them, or task.kind=multilabel.",
            )
        return make_task(config, id_column, kind, targets=targets, outputs=targets, encoding="columns")

    (column,) = targets
    declared = tuple(dict.fromkeys(map(plain, config.classes)))
    kind = config.kind or _kind_of_column(config, train, column, declared, answers)
    fields: dict[str, object] = {"targets": targets, "outputs": targets}
    if kind == "binary":
        fields["classes"] = declared or _two_classes(train, column, answers)
        if len(declared) not in (0, 2):
            raise InputError(f"task.classes lists {len(declared)} classes.", "A binary task takes two.")
    elif kind == "multilabel":
        fields |= {"outputs": declared or labels.found_names(train, column), "encoding": "names"}
    elif kind == "multiclass":
        fields["outputs"] = declared or _classes(train, column, answers)
    return make_task(config, id_column, kind, **fields)


def _kind_of_columns(train: Table, targets: tuple[str, ...]) -> Kind:
    counts = [train.frame[column].value_counts() for column in targets]
    odd = sum(n for count in counts for text, n in count.items() if not labels.are_flags([plain(text)]))
    # A stray 2 among flags is a mistake to name, and no reason to train a regression.
    if odd > max(1, len(train) * len(targets) / 100):
        return "regression"
    ones = sum(labels.flags(train, column, "Correct it, or set task.kind=regression.") for column in targets)
    return "multiclass" if np.all(ones == 1) else "multilabel"


def _kind_of_column(
    config: TaskConfig, train: Table, column: str, declared: tuple[str, ...], answers: pd.DataFrame
) -> Kind:
    values = labels.distinct(train, column) - MISSING
    metric = config.metric.name.lower() if config.metric else ""
    if metric in _REGRESSION_METRICS and not labels.are_flags(values):
        return "regression"
    if _are_lists(values, set(declared or answers.columns), train, column):
        return "multilabel"
    classes = set(declared) or values
    one_answer = len(answers.columns) == 1
    shown = set(map(plain, answers.iloc[:, 0].unique())) if one_answer else set()
    if len(classes) == 2 and len(answers.columns) < 2:
        wants_probability = bool(shown) and labels.are_numbers(shown) and not shown <= classes
        return "binary" if labels.are_flags(classes) or wants_probability else "multiclass"
    numeric = [value for value in values if labels.are_numbers([value])]
    if declared or len(answers.columns) > 1 or len(numeric) <= len(values) / 2:
        return "multiclass"
    if not _are_whole(numeric):
        return "regression"
    if len(values) <= _MOST_OBVIOUS_CLASSES or metric in _CLASS_METRICS:
        return "multiclass"
    if labels.are_numbers(shown) and not _are_whole(shown):
        return "regression"
    raise InputError(
        f'{train.name}: "{column}" holds {len(values):,} whole numbers, which may be classes or amounts.',
        "Set task.kind to multiclass or regression.",
    )


def _are_whole(texts: Iterable[str]) -> bool:
    return bool(np.all(csv.as_numbers(texts) % 1 == 0))


def _are_lists(values: set[str], known: set[str], train: Table, column: str) -> bool:
    """Whether "scab rust" is two labels, as it is when they also come alone, and "Sugar beet" is not."""
    words = {word for value in values if " " in value for word in labels.names_in(value)}
    if not words or values <= known:
        return False
    alone = len(words & values) / len(words)
    if alone > 0.5 or words <= known or labels.are_numbers(words):
        return True
    if alone == 0:
        return False
    example = min(value for value in values if " " in value and values.intersection(value.split()))
    raise InputError(
        f'{train.name}: {column} "{example}" may be one class or several labels.',
        "Set task.kind to multiclass or multilabel.",
    )


def _classes(train: Table, column: str, answers: pd.DataFrame) -> tuple[str, ...]:
    found = labels.found_classes(train, column)
    asked = tuple(map(plain, answers.columns))
    if len(asked) > 1 and len(set(asked) & set(found)) > len(found) / 2:
        return labels.natural_order(asked)  # It may name a class that no training row has.
    if len(found) < 2:
        raise InputError(
            f'{train.name}: every row\'s {column} is "{found[0]}", so there is nothing to learn.',
            "Check task.target.",
        )
    return found


def _two_classes(train: Table, column: str, answers: pd.DataFrame) -> tuple[str, ...]:
    """What the column writes for negative and positive, or () for 0 and 1. Anything else is refused later."""
    labels.require_labels(train, column)
    counts = Counter(map(plain, train[column]))
    common = sorted(counts, key=lambda name: (-counts[name], name))[:2]
    if len(common) < 2 or {"0", "1"} <= counts.keys() or (len(counts) > 2 and labels.are_flags(common)):
        return ()
    if labels.are_flags(common):
        return tuple(sorted(common, key=lambda name: labels.FLAGS[name.lower()]))
    if {"0", "1"} & set(common) and len(counts) > 2:
        return ()
    # A sample whose column is called "dog" asks for that class's probability.
    return tuple(sorted(labels.natural_order(common), key=lambda name: [name] == list(answers.columns)))
