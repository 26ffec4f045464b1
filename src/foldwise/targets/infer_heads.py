"""The heads of a task, and the auxiliary ones that training adds to it."""

import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Head, Task
from foldwise.config.heads import LabelConfig, ScoredHead, TrainedHead
from foldwise.config.section import Spec
from foldwise.config.task import TaskConfig
from foldwise.core import console
from foldwise.core.errors import InputError, some
from foldwise.core.missing import MISSING
from foldwise.core.table import Table, plain
from foldwise.metrics.metric import scores_all_heads
from foldwise.targets import metric_for, target_for
from foldwise.targets.infer_task import infer_task
from foldwise.targets.labels import LabelColumns
from foldwise.targets.matrix import Labels, side_by_side, spread_over
from foldwise.targets.multihead import Multihead, has_label

_NO_SAMPLE = Table("the sample", pd.DataFrame())


def named_heads(config: TaskConfig, table: Table, id_column: str) -> dict[str, ScoredHead]:
    """Each with its columns spelt out. A head that is named exactly wins over one that a * makes."""
    heads: dict[str, ScoredHead] = {}
    columns = [column for column in table.columns if column not in (id_column, config.group)]
    for name, head in config.heads.items():
        is_pattern = not head.target and name not in table.columns
        found = [c for c in columns if fnmatch.fnmatchcase(c, name)] if is_pattern else []
        for one in found or [name]:
            if one == name or one not in config.heads:
                heads[one] = head.model_copy(update={"target": head.target or (one,)})
    for name, head in heads.items():
        for column in head.target:
            table.require(column, f"task.heads.{name}")
    return heads


def infer_heads(
    config: TaskConfig, heads: dict[str, ScoredHead], id_column: str, columns: LabelColumns
) -> Task:
    """task.classes, task.bounds and a task.kind or task.metric for single labels are the heads' defaults."""
    together = config.metric if config.metric and scores_all_heads(config.metric.name) else None
    defaults = {
        "kind": None if config.kind == Multihead.name else config.kind,
        "classes": config.classes,
        "bounds": config.bounds,
        "metric": None if together else config.metric,
    }
    found = []
    for name, head in heads.items():
        head = head.model_copy(update={key: getattr(head, key) or value for key, value in defaults.items()})
        task = _head_task(head, id_column, columns, f"task.heads.{name}")
        if together and not head.metric and target_for(task).has_classes:
            # The head's own metric says whether it is submitted as labels or as probabilities.
            task = task.model_copy(update={"metric": Spec(name="log_loss")})
        found.append(Head(name=name, task=task, weight=head.weight))
    if not any(head.weight for head in found):
        raise InputError("task.heads: every weight is 0.", "Give at least one head a weight.")
    metrics = [head.task.metric for head in found]
    shared = metrics[0] if all(metric == metrics[0] for metric in metrics) else None
    shared = shared if shared and not scores_all_heads(shared.name) else Spec(name=Multihead.default_metric)
    metric_for(task := _joined(found, together or shared))
    return task


def with_auxiliary(
    task: Task, labels: Labels, wanted: Mapping[str, TrainedHead], others: Table
) -> tuple[Task, Labels]:
    """The task that is learned, and its labels. `others` has the other columns of the rows of `labels`."""
    heads = list(task.heads or [Head(name=task.targets[0], task=task)])
    blocks, scored = [spread_over(labels.cells[~labels.unlabelled], ~labels.unlabelled)], len(heads)
    for name, head in wanted.items():
        key, label = f"train.heads.{name}", head.model_dump(include=set(LabelConfig.model_fields))
        if name in (own.name for own in heads[:scored]):
            if any(label.values()):
                raise InputError(f"{key}: {name} is a scored head.", "Give it only a loss and a weight here.")
            continue
        config = ScoredHead.model_validate(label | {"target": head.target or (name,)})
        for column in set(config.target) - set(others.columns):
            names = [*(own.name for own in heads[:scored]), *others.columns]
            raise InputError(
                f'{key}: there is no head or other column "{column}".', f"Choose from: {some(names, 20)}."
            )
        if not config.classes and all(len(others.distinct(column) - {""}) < 2 for column in config.target):
            console.warn(f"{key} is left out: {some(config.target)} never varies.")
            continue
        own = _head_task(config, task.id, LabelColumns(others, (), (), _NO_SAMPLE), key)
        known = has_label(others, own)
        remedy = f"Correct it, or check {key}.kind and {key}.classes."
        blocks.append(spread_over(target_for(own).encode(others.take(np.flatnonzero(known)), remedy), known))
        heads.append(Head(name=name, task=own, auxiliary=True))
    return _joined(heads, task.metric), Labels.of(side_by_side(blocks))


def _head_task(head: ScoredHead, id_column: str, columns: LabelColumns, key: str) -> Task:
    table, declared = columns.table, tuple(dict.fromkeys(map(plain, head.classes)))
    known = ~table.frame[list(head.target)].isin(MISSING.difference(declared)).all(axis=1).to_numpy()
    if not known.any() and not declared:
        raise InputError(f"{table.name} has no label in {some(head.target)}.", f"Remove {key}.")
    asked = [column for column in columns.asked.columns if column in head.target]
    own = replace(
        columns,
        table=table.take(np.flatnonzero(known)),
        names=head.target,
        declared=declared,
        asked=Table(columns.asked.name, columns.asked.frame[asked]),
        separator=columns.separator if head.kind == "multilabel" else None,
        warnings=[],
    )
    try:
        task = infer_task(head, id_column, own)
    except InputError as error:
        raise InputError(_under(key, error.problem), _under(key, error.remedy)) from error
    columns.warnings.extend(_under(key, warning) for warning in own.warnings)
    return task


def _under(key: str, message: str) -> str:
    return re.sub(r"task\.(?=kind|classes|bounds|target|metric)", lambda _: f"{key}.", message)


def _output_name(head: Head, output: str) -> str:
    """A class goes behind its head's name. An amount that is called after its column is the head itself."""
    column = head.task.targets[0]
    if len(head.task.targets) == 1 and head.task.outputs[0] == column and output.startswith(column):
        return head.name + output.removeprefix(column)
    return f"{head.name}_{output}"


def _joined(heads: Sequence[Head], metric: Spec) -> Task:
    outputs = [_output_name(head, output) for head in heads for output in head.task.outputs]
    return Task(
        id=heads[0].task.id,
        kind=Multihead.name,
        outputs=tuple(outputs),
        targets=tuple(dict.fromkeys(column for head in heads for column in head.task.targets)),
        encoding="columns",
        metric=metric,
        heads=tuple(heads),
    )
