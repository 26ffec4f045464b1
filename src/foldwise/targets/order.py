"""The order of classes, where it matters: which of two is the positive one, and which grade is lowest."""

from collections.abc import Sequence

from foldwise.core.errors import InputError, some
from foldwise.core.names import squeezed, words
from foldwise.core.table import are_numbers
from foldwise.metrics.metric import Metric
from foldwise.targets.labels import FLAGS, LabelColumns, are_flags, natural_order

_NOT = ("no", "not", "non", "un", "without")
_ABSENT = {"negative", "neg", "absent", "none", "normal", "benign", "healthy", "background"}
_PRESENT = {"positive", "pos", "present", "abnormal", "malignant"}


def negative_and_positive(columns: LabelColumns, pair: Sequence[str]) -> tuple[str, ...]:
    """By the first evidence that there is. The alphabet decides only with a warning."""
    first, second = pair = natural_order(pair) if len(columns.names) == 1 else tuple(pair)
    asked = columns.asked.columns if len(columns.asked.columns) == 1 else []
    if set(columns.declared) == set(pair):
        first, second = columns.declared
        if any(_asks_for(heading, first) > _asks_for(heading, second) for heading in asked):
            columns.warnings.append(
                f'task.classes makes "{second}" the positive class, and the sample\'s column "{asked[0]}" '
                f"seems to ask for the other. If it does, set task.classes=[{second}, {first}]."
            )
        return columns.declared
    if are_flags(pair):
        return tuple(sorted(pair, key=lambda name: FLAGS[name.lower()]))
    if are_numbers(pair):
        return pair
    headings = [*asked, *(columns.names if len(columns.names) == 1 else ())]
    leanings = [
        *(_asks_for(heading, second) - _asks_for(heading, first) for heading in headings),
        _denies(first, second) - _denies(second, first),
        _finding(second) - _finding(first),
    ]
    if leaning := next(filter(None, leanings), 0):
        return pair if leaning > 0 else (second, first)
    if len(columns.asked.columns) < 2:
        columns.warnings.append(
            f'nothing says whether "{first}" or "{second}" is the positive class, so "{second}" is taken. '
            f"Set task.classes=[{first}, {second}] to agree, or [{second}, {first}] to turn it round."
        )
    return pair


def _asks_for(heading: str, name: str) -> int:
    """How strongly a column such as is_damaged or not_damaged is about this class: negative if against."""
    if heading == name:
        return 1000
    ours, theirs = words(name), words(heading)
    for at in range(len(theirs)):
        if ours and theirs[at : at + len(ours)] == ours:
            return -len(ours) if at and theirs[at - 1] in _NOT else len(ours)
    return 0


def _denies(name: str, other: str) -> bool:
    return squeezed(name) in {word + squeezed(other) for word in _NOT if word != "un"}


def _finding(name: str) -> int:
    return (squeezed(name) in _PRESENT) - (squeezed(name) in _ABSENT)


def require_order(columns: LabelColumns, names: Sequence[str], who: str) -> None:
    if not (columns.declared or are_numbers(names)):
        raise InputError(
            f'{who} needs the order of the grades in "{columns.names[0]}", and their names do not give it.',
            f"List them from the lowest in task.classes. They are: {some(names, 20)}.",
        )


def check_order(columns: LabelColumns, metric: Metric) -> None:
    """For one column of class names, under a metric whose score changes with their order."""
    names = metric.task.outputs
    if len(columns.names) > 1 or columns.declared or metric.task.classes:
        return
    if are_numbers(names) or not metric.depends_on_order():
        return
    if len(names) > 2:
        require_order(columns, names, f"task.metric: {metric.name}")
    columns.warnings.append(
        f'task.metric: {metric.name} takes "{names[1]}" for the positive class. '
        f"Set task.classes=[{names[0]}, {names[1]}] to agree, or [{names[1]}, {names[0]}] to turn it round."
    )
