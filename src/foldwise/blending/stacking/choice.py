"""Try the stackers against the plain blend, and score that choice on rows that did not make it."""

from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
import pandas as pd

from foldwise.artifacts.blends import BlendMember, BlendRecord, Stacking, Trial
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.stackers import StackInputs
from foldwise.artifacts.task import Task
from foldwise.blending.assessment import Nested, Nesting, defined, described, nesting_folds, plain_combiner
from foldwise.blending.combine import at_ranks, is_order_only, ranks, stackers_in
from foldwise.blending.members import Member, Truth
from foldwise.blending.stacking.columns import StackColumns
from foldwise.blending.stacking.features import inputs_for
from foldwise.blending.stacking.stacker import Stacker
from foldwise.config.ensemble import EnsembleConfig
from foldwise.core import console
from foldwise.core.errors import some
from foldwise.metrics.metric import Metric, interval, resampled_scores
from foldwise.targets import target_for

_MOST_BLOCKS = 5
"""The choice is made again without each of this many blocks of folds."""
_TUNING_SHARE = 4
"""One group in this many is held back by each fit, to learn how much to regularise."""
_FEWEST_GROUPS = 10
"""A bootstrap over fewer understates the noise."""


def assess_stacked(
    metric: Metric,
    truth: Truth,
    members: Sequence[Member],
    options: EnsembleConfig,
    columns: StackColumns,
    table: pd.DataFrame,
) -> tuple[BlendRecord, Predictions]:
    """Like `assess`, and the same as it unless a stacker is better beyond noise. `table` has truth's rows."""
    plain, folds = options.method, nesting_folds(truth.folds, truth.groups)
    nestings = _contestants(metric.task, truth, members, options, columns, table)
    nested = {name: nesting.over(folds) for name, nesting in nestings.items()}
    fitted = {name: cast(Stacker, one.choice.combiner) for name, one in nested.items() if name != plain}

    plain_score, trials = compare(metric, truth, nested)
    trials = [
        trial.model_copy(update={"reliance": fitted[trial.name].reliance(nestings[trial.name].features)})
        for trial in trials
    ]
    stacking = Stacking(columns=columns.needed, plain_score=plain_score, trials=trials)
    if not (best := winner(trials)):
        record, oof = described(metric, truth, members, plain, nested[plain])
        return record.model_copy(update={"stacking": stacking}), oof

    picks = _picks(metric, truth, nestings, folds)
    record, oof = described(metric, truth, members, plain, _as_picked(metric, nested, picks, best.name))
    by_fold = tuple(picks[np.unique(folds, return_index=True)[1]])
    update = {
        "members": _weighed(record.members, best),
        "stacker": fitted[best.name].record,
        "stacking": stacking.model_copy(update={"by_fold": by_fold}),
    }
    return record.model_copy(update=update), oof


def _contestants(
    task: Task,
    truth: Truth,
    members: Sequence[Member],
    options: EnsembleConfig,
    columns: StackColumns,
    table: pd.DataFrame,
) -> dict[str, Nesting]:
    """The plain blend, and then each stacker, by name."""
    values, stackers = {member.name: member.oof.values for member in members}, stackers_in(options)
    groups = table[columns.group] if columns.group else None
    inputs = inputs_for(target_for(task), values, table[list(columns.names)], groups)
    console.say(f"Trying {' and '.join(stackers)} on {_in_words(inputs)}.")
    names, group_of = np.unique(truth.groups, return_inverse=True)
    tuning = np.random.default_rng(1).permutation(len(names))[group_of] % _TUNING_SHARE == 0
    equal = np.full(len(members), 1 / len(members))
    combiners = [
        plain_combiner(task, options, len(members)),
        *(each(task, equal, inputs, inputs.members, table, tuning) for each in stackers.values()),
    ]
    return {one.name: Nesting(one, truth.labels, list(values.values())) for one in combiners}


def compare(metric: Metric, truth: Truth, nested: Mapping[str, Nested]) -> tuple[float | None, list[Trial]]:
    """The score of the first, which is the plain blend, and how much each of the others gains on it."""
    answers = [one.answers for one in nested.values()]
    scores = np.array([metric.formula(truth.labels, one)(None) for one in answers])
    draws = resampled_scores(metric, truth.labels, truth.groups, *answers)
    sign, can_tell = 1 if metric.higher_is_better else -1, len(np.unique(truth.groups)) >= _FEWEST_GROUPS
    trials = [
        Trial(
            name=name,
            score=defined(scores[k]),
            gain=defined(sign * (scores[k] - scores[0])),
            interval=interval(sign * (draws[:, k] - draws[:, 0])) if can_tell else None,
        )
        for k, name in enumerate(nested)
        if k
    ]
    return defined(scores[0]), trials


def winner(trials: Sequence[Trial]) -> Trial | None:
    return max((trial for trial in trials if trial.is_better), key=lambda t: t.gain or 0.0, default=None)


def _picks(metric: Metric, truth: Truth, nestings: Mapping[str, Nesting], folds: np.ndarray) -> np.ndarray:
    """For each row, the combiner that wins the same contest when it is held without the row's fold."""
    blocks = np.unique(folds, return_inverse=True)[1] % _MOST_BLOCKS
    picks = np.full(len(folds), next(iter(nestings)), object)
    with console.progress("Scoring the choice", blocks.max() + 1, unit="folds") as advance:
        for block in np.unique(blocks):
            others = truth.where(is_other := blocks != block)
            inner, rows = nesting_folds(blocks[is_other], others.groups), np.flatnonzero(is_other)
            nested = {name: nesting.over(inner, rows) for name, nesting in nestings.items()}
            if best := winner(compare(metric, others, nested)[1]):
                picks[~is_other] = best.name
            advance(1)
    return picks


def _as_picked(metric: Metric, nested: Mapping[str, Nested], picks: np.ndarray, chosen: str) -> Nested:
    """The `chosen` one's nested predictions, with another's on the rows for which that was picked."""
    own = nested[chosen]
    values, answers = own.values.copy(), own.answers.copy()
    ranked = [part.columns for part in target_for(metric.task).parts if is_order_only(part.target.task)]
    for name in set(picks) - {chosen}:
        rows, other = picks == name, nested[name]
        values[rows], answers[rows] = other.values[rows], other.answers[rows]
        for columns in ranked:  # Rows of all folds are put in one order, so they need one scale.
            scaled = at_ranks(np.sort(own.values[:, columns], axis=0), ranks(other.values[:, columns])[rows])
            values[rows, columns] = answers[rows, columns] = scaled
    return own._replace(values=values, answers=answers)


def _weighed(members: list[BlendMember], chosen: Trial) -> list[BlendMember]:
    shares = {each.name: each.share for each in chosen.reliance if each.source == "member"}
    if not (total := sum(shares.values())):
        return members
    return [member.model_copy(update={"weight": shares[member.name] / total}) for member in members]


def _in_words(inputs: StackInputs) -> str:
    columns = [
        f"{each.name} (numbers)"
        if each.categories is None
        else f"{each.name} ({len(each.categories)} categories)"
        for each in inputs.columns
    ]
    members = f"{len(inputs.members)} member{'s' * (len(inputs.members) > 1)}"
    relative = f"; also against each {inputs.group}'s other rows" if inputs.group else ""
    return some([members, *columns], 13) + relative
