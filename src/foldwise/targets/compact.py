"""Whether a task's predictions keep every class of a row, or only its likeliest."""

from foldwise.config.task import TaskConfig
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.targets.base import Target
from foldwise.targets.labels import LabelColumns

_KEPT = 20
_MOST_CELLS, _FEWEST_CLASSES = 10_000_000, 200
"""A blend holds about ten copies of the predictions in double precision, so this many come near 1 GB."""


def top_k_for(config: TaskConfig, target: Target, columns: LabelColumns) -> int:
    """0 for every class. Nothing is dropped where the score or the submission could miss it."""
    classes, least = len(target.task.outputs), target.metric.guesses or 1
    cells = (len(columns.table) + len(columns.asked)) * classes
    is_large = cells > _MOST_CELLS and classes >= _FEWEST_CLASSES
    if not (target.has_gallery or config.top_k or (is_large and config.top_k is None)):
        return 0
    if not (obstacle := _obstacle(config, target, columns)):
        if config.top_k is not None and config.top_k < least:
            raise InputError(
                f"task.top_k is {config.top_k}, and this task needs at least {least}.",
                "Raise it, or remove it.",
            )
        return min(config.top_k or max(_KEPT, 2 * least), classes)
    if target.has_gallery:
        raise InputError(
            f"task.kind=identification predicts only a row's nearest individuals, and {obstacle}.",
            "Change that, or use task.kind=multiclass.",
        )
    if config.top_k:
        raise InputError(f"task.top_k keeps only a row's likeliest classes, and {obstacle}.", "Remove it.")
    columns.warnings.append(
        f"Predictions keep all {classes:,} classes, because {obstacle}. Each copy in memory takes "
        f"{console.size(8 * cells)}, and a blend holds several. Set task.top_k=0 to agree."
    )
    return 0


def _obstacle(config: TaskConfig, target: Target, columns: LabelColumns) -> str | None:
    metric = target.metric
    if not target.one_hot or target.has_shares:
        return f"the task is {target.name}"
    if not (metric.needs_decisions or metric.guesses):
        return f"{metric.name} needs a probability for every class"
    if len(columns.asked.columns) > 1:
        return "the sample submission has a column for each class"
    if config.answer or config.hooks.submission:
        return f"task.{'answer' if config.answer else 'hooks.submission'} works on every class"
    return None
