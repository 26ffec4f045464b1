"""What a stacker sees of a row: the members, the table's columns, and both against the row's group."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from foldwise.artifacts.stackers import StackInputs
from foldwise.core.columns import Column
from foldwise.targets.base import Target

_CLIP = 1e-6
_MOST_SHARED_OUTPUTS = 32
"""Up to this many, each output's model also sees what the members say of the others."""
_LEAST_SPREAD = 0.05
"""Added to a group's, so that rows which barely differ do not stand out."""


class Features(NamedTuple):
    """Every array has the rows first. All are on a scale of about 1, and none has a gap."""

    mean: np.ndarray
    """(rows, outputs): the members' plain mean."""
    members: np.ndarray
    """(rows, outputs, members)."""
    in_group: np.ndarray
    """(rows, outputs, 2): the members' mean against the group's. The last axis is empty with no groups."""
    table: np.ndarray
    """(rows, features): the `table_blocks`, side by side."""
    tuning: np.ndarray
    """(rows,): whole groups that a fit holds back to learn how much to regularise."""

    def design(self, output: int) -> np.ndarray:
        """One output's features. The members' mean comes first, and then each member."""
        own = self.members[:, output]
        others = [self.members.mean(axis=2)] if 1 < self.mean.shape[1] <= _MOST_SHARED_OUTPUTS else []
        return np.column_stack([own.mean(axis=1), own, *others, self.in_group[:, output], self.table])


class Block(NamedTuple):
    """The features that come from one input."""

    source: Literal["column", "group"]
    name: str
    values: np.ndarray


def inputs_for(
    target: Target, members: dict[str, np.ndarray], columns: pd.DataFrame, groups: pd.Series | None
) -> StackInputs:
    """From the out-of-fold rows."""
    values = _unbounded(target, list(members.values()))
    varies = np.ptp(values, axis=0) > 0
    return StackInputs(
        members=list(members),
        centres=values.mean(axis=0).tolist(),
        scales=np.where(varies, values.std(axis=0), 1).tolist(),
        columns=[Column.fit(columns[name]) for name in columns],
        group=None if groups is None else str(groups.name),
        largest_group=1 if groups is None else int(group_sizes(groups).max()),
    )


def features_of(
    target: Target,
    inputs: StackInputs,
    members: dict[str, np.ndarray],
    table: pd.DataFrame,
    tuning: np.ndarray | None = None,
) -> Features:
    """Of the first rows of `table`, as many as the members have. It must hold whole groups.

    A member that is not given is taken to agree with those that are.
    """
    given, at = list(members.values()), [inputs.members.index(name) for name in members]
    scaled = (_unbounded(target, given) - np.array(inputs.centres)[:, at]) / np.array(inputs.scales)[:, at]
    rows, agreed = len(scaled), scaled.mean(axis=2)
    every = np.repeat(agreed[..., None], len(inputs.members), axis=2)
    every[..., at] = scaled
    in_group = every[..., :0]
    if inputs.group:
        in_group = against_group(agreed, _codes(table[inputs.group])[:rows])
    blocks = [block.values[:rows] for block in table_blocks(inputs, table)]
    return Features(
        np.stack(given, dtype=np.float64).mean(axis=0),
        every.astype(np.float32),
        in_group.astype(np.float32),
        np.hstack([np.empty((rows, 0)), *blocks], dtype=np.float32),
        np.zeros(rows, bool) if tuning is None else tuning,
    )


def table_blocks(inputs: StackInputs, table: pd.DataFrame) -> Iterator[Block]:
    codes = _codes(table[inputs.group]) if inputs.group else None
    for column in inputs.columns:
        yield Block("column", column.name, (encoded := column.encode(table[column.name])).astype(np.float32))
        if codes is not None and column.categories is None:
            values = np.where(encoded[:, 1:], np.nan, encoded[:, :1])
            compared = against_group(values, codes)[:, 0].astype(np.float32)
            yield Block("group", f"{column.name} against the group", compared)
    if codes is not None:
        sizes = np.bincount(codes)[codes].clip(max=inputs.largest_group)
        yield Block("group", "the group's size", np.log(sizes)[:, None])


def against_group(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """(rows, columns, 2): each value less the mean of its group's others, and its z-score in the group.

    Both are 0 for a value that is missing or has no others.
    """
    groups = pd.DataFrame(values).groupby(codes)
    centred, counts = values - groups.transform("mean").to_numpy(), groups.transform("count").to_numpy()
    centred[~(np.abs(centred) > 1e-9)] = 0  # Trees would split on the rounding errors of equal values.
    spreads = np.sqrt(pd.DataFrame(centred**2).groupby(codes).transform("sum").to_numpy() / counts.clip(1))
    return np.stack([centred * counts / (counts - 1).clip(1), centred / (spreads + _LEAST_SPREAD)], axis=2)


def group_sizes(names: pd.Series) -> np.ndarray:
    """For each row."""
    return np.bincount(codes := _codes(names))[codes]


def is_unknown(column: Column, text: pd.Series) -> np.ndarray:
    """Which values count as missing: gaps, text among numbers, and categories that were not learned."""
    return column.encode(text)[:, -1] > 0


def are_probabilities(target: Target) -> np.ndarray:
    """For each output. The others are amounts."""
    return np.array([part.target.has_classes for part in target.parts for _ in part.target.task.outputs])


def _unbounded(target: Target, members: Sequence[np.ndarray]) -> np.ndarray:
    """(rows, outputs, members), with probabilities as logits."""
    values, at = np.stack(members, axis=2, dtype=np.float64), are_probabilities(target)
    chances = values[:, at].clip(_CLIP, 1 - _CLIP)
    values[:, at] = np.log(chances / (1 - chances))
    return values


def _codes(names: pd.Series) -> np.ndarray:
    """A row with no group is one of its own."""
    return np.where(names == "", len(names) + np.arange(len(names)), pd.factorize(names)[0])
