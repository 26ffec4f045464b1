"""The next step and its reason, as a pure function of the Situation."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from foldwise.core.console import duration
from foldwise.planner.auto.plan import Choice, Trial
from foldwise.planner.auto.prospects import Prospect, Situation

_SCREENING_SHARE, _OPENING_SHARE, _FLIPS_SHARE = 0.2, 0.08, 0.04
"""Of the budget."""
_SHARE_OF_THE_REST = {True: 0.75, False: 0.8}
"""That a frozen run, or another, is planned to take. The remainder is for an error in its forecast."""
_SHARE_OF_A_FOLD, _SHARE_OF_A_PILOT = 0.72, 0.2
"""A fold that overruns gives nothing, so it gets less, and much less while the pace is not known."""
_SCREENING_SIZES = 96, 224
_FLIP_ROWS = 300, 1500
_WORTH_BLENDING, _ALIKE, _PROGRESS = 3.0, 0.6, 0.2
"""In points: how far a run may lag the best, within what two count as repeats, and the least gain."""
_WORTH_TRYING = 8.0
"""How far the first fine-tuned run may lag. Only a result can show that the rules underrate it."""
_MOST_REPEATS = 3
_LEAST_SECONDS = 2.0


@dataclass(frozen=True)
class Measure:
    """Time a few steps. A backbone is downloaded here, the first time."""

    choice: Choice
    limit: float


@dataclass(frozen=True)
class CheckFlips:
    rows: int
    by: Trial | None
    """The frozen run whose embeddings are used."""
    limit: float


@dataclass(frozen=True)
class Train:
    prospect: Prospect
    reason: str
    """Empty for a run that is under way."""
    folds: int
    """That the run has after this step."""
    seconds: float
    limit: float


Step = Measure | CheckFlips | Train


def next_step(now: Situation) -> Step | None:
    """None when nothing that is worth doing fits in the time that is left."""
    if now.left < _LEAST_SECONDS or not now.families:
        return None
    found = _under_way(now) or _screening(now) or _opening(now)
    if now.flips is None and not (found and found[0].choice.frozen):
        return _flip_check(now)
    if not (found := found or _best(now)):
        return None
    prospect, reason = found
    choice, done = prospect.choice, prospect.trial.done if prospect.trial else 0
    if not now.forecaster.timing_of(choice.family, now.input(choice)):
        is_the_last = {label for label, _ in now.families} == {choice.backbone}
        return Measure(choice, now.left if is_the_last else min(now.left, max(now.left / 4, 90)))
    # A fold at a time, so that each corrects the forecast for the next.
    folds = prospect.folds if choice.frozen else min(done + now.machine.lanes, prospect.folds)
    seconds = now.rest_of(prospect.trial, folds) if prospect.trial else now.seconds(choice, folds)
    spent = prospect.trial.spent if prospect.trial else 0
    return Train(prospect, reason, folds, seconds, min(now.left, 2 * seconds + 60 + spent))


def members(now: Situation) -> list[Trial]:
    """What is blended: every run, however poor, so that choosing among them is inside the nested score.

    A blend has only the rows that all members hold. So a run of fewer folds stays out while it grows, and
    for good if it is clearly beaten or would leave too few rows.
    """
    done = [trial for trial in now.trials if trial.done]
    most = max((trial.done for trial in done), default=0)
    settled = max((trial.done for trial in done if not _can_finish(now, trial)), default=0)
    folds = {trial.name: trial.done for trial in done}

    def joins(trial: Trial) -> bool:
        if any(folds.get(name, 0) > trial.done for name in trial.beaten_by):
            return False
        if _can_finish(now, trial):
            return trial.done >= settled
        return now.is_enough(trial.done) or 2 * trial.done >= most

    return list(filter(joins, done))


def _can_finish(now: Situation, trial: Trial) -> bool:
    return (
        trial.done < trial.wanted
        and trial.choice.family in now.families
        and now.rest_of(trial, trial.wanted) <= now.left
    )


def _under_way(now: Situation) -> tuple[Prospect, str] | None:
    for trial in (trial for trial in now.trials if _can_finish(now, trial)):
        seconds, promise = now.rest_of(trial, trial.wanted), now.promise(trial.choice, trial.wanted)
        return Prospect(trial.choice, trial.wanted, seconds, promise, trial), ""
    return None


def _screening(now: Situation) -> tuple[Prospect, str] | None:
    """Each backbone frozen, the cheapest first, at the largest usual size that its share allows."""
    families, tried = [f for f in now.families if f[1]], {trial.choice.family for trial in now.trials}
    if not (untried := [family for family in families if family not in tried]):
        return None
    share = min(_SCREENING_SHARE * now.budget / len(families), now.left / 2)
    affordable = [p for p in now.prospects(share) if p.choice.views == (now.stated.views or 1)]
    for family in untried:
        sizes = now.recipes.sizes(now.backbones[family[0]])
        least, most = (min(max(size, sizes[0]), sizes[-1]) for size in _SCREENING_SIZES)
        if found := [p for p in affordable if p.choice.family == family and least <= p.choice.size <= most]:
            return _most_promising(found), "it is screened, to see how well its features suit these images"
    return None


def _flip_check(now: Situation) -> CheckFlips:
    seconds, rows = _FLIPS_SHARE * now.budget, now.data.rows + now.data.test_rows
    least, most = (min(count, now.data.rows) for count in _FLIP_ROWS)
    limit = min(now.left, 3 * seconds + 15)
    frozen = [trial for trial in now.known if trial.choice.frozen]
    for trial in sorted(frozen, key=lambda trial: -now.promise(trial.choice, trial.done)):
        if (affordable := int(seconds * rows / (3 * now.cost(trial.choice).view))) >= least:
            return CheckFlips(min(affordable, most), trial, limit)
    return CheckFlips(min(int(seconds / max(now.data.read_seconds, 1e-6)), most), None, limit)


def _opening(now: Situation) -> tuple[Prospect, str] | None:
    """Until some model has a result."""
    if any(trial.done for trial in now.trials):
        return None
    begun = [trial for trial in now.trials if trial.choice.family in now.families]
    for trial in begun[-1:]:  # Even if it is stopped again, its work is there for the next command.
        return Prospect(trial.choice, trial.wanted, now.rest_of(trial, trial.wanted), 0, trial), ""
    seconds = min(_OPENING_SHARE * now.budget, now.left / 2)
    quick = [p for p in now.prospects(min(_SCREENING_SHARE * now.budget, now.left / 2)) if p.choice.frozen]
    while not (quick := [*quick, *now.prospects(seconds)]):
        seconds *= 1.3
    return _most_promising(quick), "a short run gives a submission early, and shows the real pace"


def _best(now: Situation) -> tuple[Prospect, str] | None:
    fold = now.left * (_SHARE_OF_A_FOLD if now.forecaster.has_seen("tuned") else _SHARE_OF_A_PILOT)
    found = {
        frozen: [
            p for p in now.prospects(share * now.left, fold) if p.choice.frozen == frozen and _is_new(now, p)
        ]
        for frozen, share in _SHARE_OF_THE_REST.items()
    }
    if not (every := found[True] + found[False]):
        return None
    best = max(every, key=lambda prospect: _worth(now, prospect))
    untested = found[False] and _only_frozen(now)
    if best.choice.frozen and untested and _most_promising(found[False]).promise > best.promise - 2:
        # The rules of thumb could be wrong by that much, so fine-tuning gets its turn.
        every = [p for p in every if not p.choice.frozen or p.seconds <= now.left / 3]
        best = max(every, key=lambda prospect: _worth(now, prospect))
    return best, _why(now, best)


def _is_new(now: Situation, prospect: Prospect) -> bool:
    """Whether it would add something to the runs that there are."""
    choice, promise = prospect.choice, prospect.promise
    results = {trial.name: now.promise(trial.choice, trial.done) for trial in now.known}
    # It must be the best so far, if it would leave the blend fewer rows.
    narrows = prospect.folds < min((trial.done for trial in members(now)), default=0)
    is_first_tuned = not choice.frozen and _only_frozen(now)
    allowed = _WORTH_TRYING if is_first_tuned else 0 if narrows else _WORTH_BLENDING
    if promise < max(results.values(), default=promise) - allowed:
        return False
    kin = [results[t.name] for t in now.known if t.choice.family == choice.family and t != prospect.trial]
    if prospect.trial:
        return promise >= max(kin, default=promise) - _ALIKE
    if any(trial.choice == choice for trial in now.trials):
        return False
    if promise >= max(kin, default=-math.inf) + _PROGRESS and not _has_twin(now, choice):
        return True
    can_repeat = not (choice.frozen or now.stated.has("train.seeds"))
    return (
        can_repeat
        and promise >= max(kin, default=promise) - _ALIKE
        and _repeats(now, prospect) < _MOST_REPEATS
    )


def _only_frozen(now: Situation) -> bool:
    return all(trial.choice.frozen for trial in now.known)


def _has_twin(now: Situation, choice: Choice) -> bool:
    """A run that differs only in its seed, and could as well be given more folds."""
    recipe = choice.family, choice.size, choice.epochs, choice.views
    return any(
        (t.choice.family, t.choice.size, t.choice.epochs, t.choice.views) == recipe for t in now.trials
    )


def _repeats(now: Situation, prospect: Prospect) -> int:
    kin = (t for t in now.known if t.choice.family == prospect.choice.family and t != prospect.trial)
    return sum(now.promise(t.choice, prospect.folds) > prospect.promise - _PROGRESS for t in kin)


def _worth(now: Situation, prospect: Prospect) -> tuple[float, float]:
    """A blend gains less from each further run of one kind."""
    return round(prospect.promise - _repeats(now, prospect), 6), -prospect.seconds


def _most_promising(prospects: Iterable[Prospect]) -> Prospect:
    return max(prospects, key=lambda prospect: (prospect.promise, -prospect.seconds))


def _why(now: Situation, best: Prospect) -> str:
    choice, left = best.choice, duration(now.left)
    kin = [trial.choice for trial in now.known if trial.choice.family == choice.family]
    if best.trial:
        return f"more folds of it are the best use of the {left} that are left"
    if _repeats(now, best):
        return "nothing better fits, and another seed steadies the blend"
    if kin and choice.frozen:
        gain = "a larger size" if choice.size > max(other.size for other in kin) else "more views"
        return f"{gain} should gain more on {now.data.rows:,} rows than fine-tuning would in {left}"
    if any(now.promise(trial.choice, trial.done) > best.promise for trial in now.known):
        return "nothing better fits, and another kind of model may add to the blend"
    return f"it is the best balance of model, size, epochs and folds that fits in the {left} that are left"
