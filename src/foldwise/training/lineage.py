"""What a run takes from earlier runs. A fold takes only from models that never saw its validation rows."""

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Fit, FitResult, PredictionRecord, RunFolder, RunRecord
from foldwise.config.training import TrainConfig
from foldwise.core import console
from foldwise.core.errors import InputError, suggest
from foldwise.data.competition import Competition
from foldwise.data.folds import FoldTable
from foldwise.runtime.job import Sources

_START, _TEACHERS = "train.init_from", "train.pseudo_labels.teachers"


def parent_keys(own: RunFolder, train: TrainConfig) -> list[str]:
    named = [(_START, train.init_from), *((_TEACHERS, n) for n in train.pseudo_labels.teachers)]
    return [RunRecord.load(_parent(own, key, name).record).key for key, name in named if name]


def sources_for(
    own: RunFolder, train: TrainConfig, competition: Competition, folds: FoldTable, fit: Fit
) -> Sources:
    held_out = set(competition.ids[folds.split(fit.fold).valid])
    start = None
    if train.init_from:
        run = _parent(own, _START, train.init_from)
        closest = min(
            _unexposed(run, fit, held_out, _START), key=lambda f: (f.fold != fit.fold, f.seed != fit.seed)
        )
        start = run.fit(closest).checkpoint
    teachers = []
    for name in train.pseudo_labels.teachers:
        run = _parent(own, _TEACHERS, name)
        record = PredictionRecord.find(run.predictions)
        for teacher in _unexposed(run, fit, held_out, _TEACHERS):
            if not record or not (path := run.fit(teacher).tta(record.key, "test")).is_file():
                raise InputError(
                    f'{_TEACHERS}: {teacher} of "{name}" has not predicted the test rows.',
                    "Run `make predict` with that run's config first.",
                )
            teachers.append(path)
        if RunRecord.load(run.record).task.outputs != competition.task.outputs:
            raise InputError(f'{_TEACHERS}: "{name}" predicts other classes.', "Name a run of this task.")
    return Sources(start, tuple(teachers))


def require_same_folds(run: RunFolder, competition: Competition, folds: FoldTable) -> None:
    for result in run.results():
        valid = competition.ids[folds.split(result.fit.fold).valid]
        if len(valid) and set(valid) != set(Predictions.load(run.fit(result.fit).oof, competition.task).ids):
            raise InputError(
                f'The run "{run.name}" was trained on other tables or folds than those here.',
                "Run `make predict` with its own config first.",
            )


def _parent(own: RunFolder, key: str, name: str) -> RunFolder:
    run = own.beside(name)
    if name == own.name or not run.record.is_file():
        others = [other.name for other in own.all_runs() if other.name != own.name]
        remedy = f"Train it first. {suggest(name, others) if others else ''}"
        raise InputError(f'{key}: there is no earlier run "{name}" in {run.path.parent}.', remedy)
    return run


def _unexposed(run: RunFolder, fit: Fit, held_out: set[str], key: str) -> list[Fit]:
    """The finished fits of `run` that held out every one of the rows that `fit` is validated on."""
    task = RunRecord.load(run.record).task

    def never_saw(result: FitResult) -> bool:
        if result.fit.fold is None:
            return not held_out
        return held_out <= set(Predictions.load(run.fit(result.fit).oof, task).ids)

    results = [result for result in run.results() if never_saw(result)]
    if not results:
        raise InputError(
            f'{key}: "{run.name}" has no finished model that never saw the validation rows of {fit}, '
            "so the score would lie.",
            "Train that fold of it first, with the same tables and the same `folds` settings.",
        )
    if held_out and any(result.epoch_choice == "best" for result in results):
        console.warn(
            f'"{run.name}" picked its epoch on the rows that score {fit}, which flatters it a little.'
        )
    return [result.fit for result in results]
