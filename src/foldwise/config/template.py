"""The template that names a row's files: `{column}` is the row's value, `{a,b}` and `{1..6}` are lists."""

import re
from collections.abc import Mapping
from itertools import product

_BRACES = re.compile(r"\{((?:[^{}]|\{[^{}]*\})*)\}")
_COLUMN = re.compile(r"\{([^{}]+?)(?::0(\d+))?\}")
_RANGE = re.compile(r"(\d+)\.\.(\d+)")


def series_of(template: str, channels: int | None) -> list[list[str]]:
    """The patterns of each series: one for each channel if the last list is that long, and otherwise one."""
    pieces = _BRACES.split(template)
    if any(brace in "".join(pieces[::2]) for brace in "{}") or not all(pieces[1::2]):
        raise ValueError("its braces should each hold a column, as {id}, or a list, as {red,green} or {1..6}")
    choices = [_entries(piece) if place % 2 else [piece] for place, piece in enumerate(pieces)]
    patterns = ["".join(chosen) for chosen in product(*choices)]
    last = next((len(entries) for entries in reversed(choices) if len(entries) > 1), 1)
    step = last if last == channels else 1
    return [patterns[start : start + step] for start in range(0, len(patterns), step)]


def columns_in(pattern: str) -> list[str]:
    return [name for name, _ in _COLUMN.findall(pattern)]


def filled(pattern: str, row: Mapping[str, str]) -> str | None:
    """None where the row leaves one of the pattern's columns empty. `{id:05}` pads with zeros."""
    if not all(row[name] for name in columns_in(pattern)):
        return None
    return _COLUMN.sub(lambda found: row[found[1]].zfill(int(found[2] or 0)), pattern)


def as_regex(pattern: str) -> str:
    """What `filled` could give, with a group for each of `columns_in`, in order."""
    texts = _COLUMN.split(pattern)[::3]
    return "([^/]+)".join(re.escape(text).replace(r"\*", "[^/]*") for text in texts)


def _entries(inside: str) -> list[str]:
    if found := _RANGE.fullmatch(inside):
        first, last = found.groups()
        if int(first) > int(last):
            raise ValueError(f"{{{inside}}} should start with the lower number")
        return [str(number).zfill(len(first)) for number in range(int(first), int(last) + 1)]
    return [entry.strip() for entry in inside.split(",")] if "," in inside else [f"{{{inside}}}"]
