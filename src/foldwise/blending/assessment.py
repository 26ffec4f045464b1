"""Judge a blend: predict each row with a choice that never saw it, and say what that score is worth."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from foldwise.artifacts.blends import BlendMember, BlendRecord, Gain, Interval, Stacking
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.task import Task
from foldwise.blending.combine import Combiner, combiner_for, is_order_only, ranks
from foldwise.blending.members import Member, Truth
from foldwise.config.ensemble import EnsembleConfig
from foldwise.core import console, top_k
from foldwise.core.errors import some
from foldwise.core.probabilities import as_numbers
from foldwise.core.records import key_of
from foldwise.core.top_k import Values
from foldwise.metrics.metric import Metric, interval, resampled_scores
from foldwise.targets import target_for

_INNER_FOLDS = 5
_SEARCH_CELLS, _SEARCH_ROWS = 400_000, 20_000
"""A search samples its rows down to this many predictions, but not below this many rows."""


class Choice(NamedTuple):
    combiner: Combiner
    thresholds: np.ndarray | None = None
    member_thresholds: np.ndarray | None = None


class Nested(NamedTuple):
    choice: Choice
    """Made on all rows: the one to submit."""
    values: np.ndarray
    """Each row blended by a choice made on the other folds; `answers` is that under its thresholds."""
    answers: np.ndarray
    member_answers: list[np.ndarray]
    """Each member alone, under thresholds chosen in the same way."""


def assess(
    metric: Metric, truth: Truth, members: Sequence[Member], options: EnsembleConfig
) -> tuple[BlendRecord, Predictions]:
    """The blend's record, with no key yet, and its nested predictions. Members hold `truth`'s rows."""
    values = [member.oof.values for member in members]
    combiner = plain_combiner(metric.task, options, len(members))
    nested = nest(combiner, truth.labels, values, nesting_folds(truth.folds, truth.groups))
    return described(metric, truth, members, options.method, nested)


def plain_combiner(task: Task, options: EnsembleConfig, members: int) -> Combiner:
    given = np.asarray(options.weights or np.ones(members), np.float64)
    return combiner_for(task, options.method, given / given.sum())


def described(
    metric: Metric, truth: Truth, members: Sequence[Member], method: str, nested: Nested
) -> tuple[BlendRecord, Predictions]:
    values, (combiner, thresholds, _) = [member.oof.values for member in members], nested.choice
    score, *own = (
        metric.formula(truth.labels, one)(None) for one in (nested.answers, *nested.member_answers)
    )
    best = max(range(len(members)), key=lambda k: metric.merit(own[k]))
    rival = [nested.member_answers[best]] if len(members) > 1 or combiner.stacks else []
    draws = resampled_scores(metric, truth.labels, truth.groups, nested.answers, *rival)
    sign = 1 if metric.higher_is_better else -1
    gain = Gain(
        over=members[best].name,
        value=sign * (score - own[best]),
        interval=interval(sign * (draws[:, 0] - draws[:, -1])),
    )
    in_sample = metric(truth.labels, combiner.predict(values), thresholds)
    compared = [ranks(one) for one in values] if is_order_only(metric.task) else values
    record = BlendRecord(
        key="",
        task=metric.task,
        method=method,
        members=[
            BlendMember(name=member.name, run=member.run, key=member.key, weight=weight, score=defined(alone))
            for member, weight, alone in zip(members, combiner.weights, own, strict=True)
        ],
        thresholds=None if thresholds is None else thresholds.tolist(),
        score=defined(score),
        in_sample_score=defined(in_sample),
        interval=interval(draws[:, 0]),
        gain=gain if rival and np.isfinite(gain.value) else None,
        rows=len(truth.ids),
        groups=len(np.unique(truth.groups)),
        correlations=correlations([as_numbers(one) for one in compared]).tolist(),
    )
    return record, Predictions(truth.ids, nested.values, truth.folds)


def nest(combiner: Combiner, labels: np.ndarray, members: Sequence[np.ndarray], folds: np.ndarray) -> Nested:
    """Fit the combiner and the thresholds once on all rows, and once for each fold without it."""
    return Nesting(combiner, labels, members).over(folds)


class Nesting:
    """One combiner's fits on these members. A set of rows is fitted once, however often it is asked for."""

    def __init__(self, combiner: Combiner, labels: np.ndarray, members: Sequence[np.ndarray]) -> None:
        self._combiner, self._labels, self._members = combiner, labels, members
        self._target, self.features = target_for(combiner.task), combiner.features(members)
        self._choices: dict[str, Choice] = {}

    def over(self, folds: np.ndarray, rows: np.ndarray | None = None) -> Nested:
        """As `nest`. With `rows`, `folds` are theirs, and no other row's label is seen."""
        rows, metric = np.arange(len(folds)) if rows is None else rows, self._target.metric
        values, answers = [], []
        alone: list[list[Values]] = [[] for _ in self._members]
        wide = np.result_type(self._members[0].dtype, np.float64)  # Masks stay objects.
        for fold in np.unique(folds):
            held, (fitted, thresholds, own) = rows[folds == fold], self._choice(rows[folds != fold])
            values.append(fitted.apply([feature[held] for feature in self.features]).astype(wide))
            answers.append(metric.answers(values[-1], thresholds).astype(wide))
            for k, member in enumerate(self._members):
                decided = metric.answers(member[held], None if own is None else own[k])
                alone[k].append(decided if top_k.is_top_k(decided) else decided.astype(member.dtype))
        order = np.argsort(np.argsort(folds, kind="stable"))
        blended, decided, *member_answers = (
            top_k.stacked(parts)[order] for parts in (values, answers, *alone)
        )
        return Nested(self._choice(rows), blended, decided, member_answers)

    def _choice(self, rows: np.ndarray) -> Choice:
        if (key := key_of(rows)) not in self._choices:
            sampled = _sampled(rows, self._labels.shape[1])
            self._choices[key] = self._fit(sampled) if len(rows) else Choice(self._combiner)
        return self._choices[key]

    def _fit(self, rows: np.ndarray) -> Choice:
        combiner, target = self._combiner, self._target
        truth, *seen = _by_column([self._labels, *self.features], rows)
        if not (target.metric.needs_decisions and target.has_thresholds):
            return Choice(combiner.fit(truth, seen, None))
        own = np.array([target.tune(truth, one) for one in _by_column(self._members, rows)])
        fitted = combiner.fit(truth, seen, own)
        if len(own) == 1 and not combiner.stacks:
            return Choice(fitted, own[0], own)
        blended = _column_major(fitted.apply(seen))
        return Choice(fitted, target.tune(truth, blended, fitted.weights @ own), own)


def nesting_folds(folds: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The folds themselves. A single fold is cut again, by group, so that it can be nested too."""
    if len(np.unique(folds)) > 1:
        return folds
    names, group_of = np.unique(groups, return_inverse=True)
    return np.random.default_rng(0).permutation(len(names))[group_of] % _INNER_FOLDS


def correlations(members: Sequence[np.ndarray]) -> np.ndarray:
    """Between members, over all outputs once each is centred. A constant member correlates with nothing."""
    if top_k.is_top_k(members[0]):  # Centring would fill them in.
        means = np.array([member.mean(axis=0, dtype=np.float64) for member in members])
        products = np.array([[(a * b).sum(dtype=np.float64) for a in members] for b in members])
        products -= members[0].shape[0] * means @ means.T
        spreads = np.sqrt(products.diagonal().clip(1e-30))
        return np.clip(products / np.outer(spreads, spreads), -1, 1).round(4)
    centred = np.array([(member - member.mean(axis=0)).ravel() for member in members], np.float32)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30)
    return np.clip(centred @ centred.T, -1, 1).astype(np.float64).round(4)


def _sampled(rows: np.ndarray, outputs: int) -> np.ndarray:
    limit = max(_SEARCH_CELLS // outputs, _SEARCH_ROWS)
    return (
        rows if len(rows) <= limit else np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))
    )


def _by_column(tables: Sequence[np.ndarray], rows: np.ndarray) -> list[np.ndarray]:
    return [_column_major(table[rows]) for table in tables]


def _column_major(values: Values) -> Values:
    """Because numpy is slow to compare or sum along rows of a few outputs."""
    return values if top_k.is_top_k(values) else np.asfortranarray(values)


def defined(score: float) -> float | None:
    return float(score) if np.isfinite(score) else None


def number(value: float | None) -> str:
    return "undefined" if value is None or value != value else f"{value:.4f}"


def span(interval: Interval | None, sign: str = "") -> str:
    return "unknown" if interval is None else f"{interval[0]:{sign}.4f} to {interval[1]:{sign}.4f}"


def verdict(gain: Gain) -> str:
    if gain.interval is None or gain.interval[0] <= 0 <= gain.interval[1]:
        return "within noise"
    return "more than noise" if gain.interval[0] > 0 else "a loss: that member is better alone"


def _drawn(record: BlendRecord) -> str:
    return f"{record.groups:,} {'groups' if record.groups < record.rows else 'rows'}"


def gain_sentence(record: BlendRecord, gain: Gain) -> str:
    return (
        f"Gain over the best member, {gain.over}: {gain.value:+.4f} "
        f"(95% interval {span(gain.interval, '+')}, paired bootstrap over {_drawn(record)}), {verdict(gain)}."
    )


def stacking_rows(record: BlendRecord, stacking: Stacking) -> list[tuple[str, str, str, str]]:
    """Each combiner that was tried: its name, its nested score, its gain and that gain's interval."""
    rows = [(record.method, number(stacking.plain_score), "", "")]
    for trial in stacking.trials:
        gain = "undefined" if trial.gain is None else f"{trial.gain:+.4f}"
        rows.append((trial.name, number(trial.score), gain, span(trial.interval, "+")))
    return rows


def choice_sentence(record: BlendRecord, stacking: Stacking) -> str:
    test = f"paired bootstrap over {_drawn(record)}"
    if not record.stacker:
        if not any(trial.interval for trial in stacking.trials):
            return f"Kept {record.method}: {_drawn(record)} are too few to tell a stacker's gain from noise."
        return f"Kept {record.method}: no stacker is better beyond noise ({test})."
    counts = ", ".join(f"{name} for {count}" for name, count in Counter(stacking.by_fold).most_common())
    return (
        f"Chose {record.stacker.name}: it beats {record.method} beyond noise ({test}). "
        f"Each fold is scored with what the others chose: {counts}."
    )


def _say_stacking(record: BlendRecord, stacking: Stacking, metric: str) -> None:
    console.table(("combiner", metric, "gain", "95% interval"), stacking_rows(record, stacking))
    console.say(choice_sentence(record, stacking))
    if record.stacker:
        most = stacking.shown(record.stacker).reliance[:5]
        console.say(f"It leans most on {some(f'{each.name} ({each.share:.0%})' for each in most)}.")


def say_blend(record: BlendRecord) -> None:
    metric = record.task.metric.name.rpartition(":")[2]
    if len(record.members) > 1:
        how = record.stacker.name if record.stacker else record.method
        console.say(f"Blend of {len(record.members)} members ({how}):")
        rows = [(member.name, number(member.score), f"{member.weight:.3f}") for member in record.members]
        console.table(("member", metric, "weight"), rows)
    if record.stacking:
        _say_stacking(record, record.stacking, metric)
    if positive := target_for(record.task).positive:
        console.say(f'The positive class is "{positive}".')
    if record.thresholds:
        console.say(target_for(record.task).describe_thresholds(record.thresholds))
    score = f"{number(record.score)} (95% interval {span(record.interval)})"
    if len(record.members) > 1 or record.thresholds or record.stacker:
        score = f"{score} nested, {number(record.in_sample_score)} in sample"
    console.say("; ".join([f"Cross-validation {metric}: {score}", *record.caveats]) + ".")
    if record.gain:
        console.say(gain_sentence(record, record.gain))
