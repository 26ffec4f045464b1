"""What a run takes from earlier runs. A fold takes only from models that never saw its validation rows."""

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Fit, FitResult, PredictionRecord, RunFolder, RunRecord
from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import InputError, suggest
from foldwise.data.competition import Competition
from foldwise.data.folds import FoldTable
from foldwise.runtime.job import Sources

_START, _TEACHERS = "train.init_from", "train.pseudo_labels.teachers"


def parent_keys(config: Config) -> list[str]:
    named = [(_START, config.train.init_from), *((_TEACHERS, n) for n in config.train.pseudo_labels.teachers)]
    return [RunRecord.load(_parent(config, key, name).record).key for key, name in named if name]


def sources_for(config: Config, competition: Competition, folds: FoldTable, fit: Fit) -> Sources:
    held_out = set(competition.ids[folds.split(fit.fold).valid])
    start = None
    if config.train.init_from:
        run = _parent(config, _START, config.train.init_from)
        closest = min(
            _unexposed(run, fit, held_out, _START), key=lambda f: (f.fold != fit.fold, f.seed != fit.seed)
        )
        start = run.fit(closest).checkpoint
    teachers = []
    for name in config.train.pseudo_labels.teachers:
        run = _parent(config, _TEACHERS, name)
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


def _parent(config: Config, key: str, name: str) -> RunFolder:
    run = RunFolder.of(config, name)
    if name == config.name or not run.record.is_file():
        others = [other.name for other in RunFolder.all(config) if other.name != config.name]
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
