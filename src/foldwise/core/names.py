"""Which of some known names a piece of text means. An exact match wins; a looser one must be unique."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from foldwise.core.csv import spelling
from foldwise.core.table import plain

Spell = Callable[[str], str]


def squeezed(text: str) -> str:
    return re.sub(r"[\W_]+", "", text.casefold())


def words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold()))


def places(texts: Sequence[str], names: Sequence[str], *spellings: Spell) -> list[int]:
    """Each text's place in `names`, or -1. `spellings` go from the strictest to the loosest."""
    found = [-1] * len(texts)
    for spell in (str, *spellings):
        if not (lost := {at: spell(text) for at, text in enumerate(texts) if found[at] < 0}):
            break
        spelt = [spell(name) for name in names]
        rivals, claims = Counter(spelt), Counter(lost.values())
        taken = set(found)
        free = {name: at for at, name in enumerate(spelt) if rivals[name] == 1 and at not in taken}
        for at, text in lost.items():
            found[at] = free.get(text, -1) if claims[text] == 1 else -1
    return found


def match(columns: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """Which of `names` each column is called after, perhaps inside the same affixes, as in class_3."""
    if min(found := places(columns, names, plain, spelling, _with_signs, squeezed)) >= 0:
        return found
    readings = {tuple(places(bare, names, plain, spelling, _with_signs)) for bare in _unwrapped(columns)}
    whole = [list(reading) for reading in readings if min(reading) >= 0]
    return whole[0] if len(whole) == 1 else None


def _with_signs(text: str) -> str:
    """Without what only separates words. The signs of A+, A- and -1 stay."""
    return re.sub(r"[\s_]+|(?<=\w)[-/.](?=[^\W\d])", "", text.casefold())


def _unwrapped(columns: Sequence[str]) -> Iterator[list[str]]:
    """The columns without each start and end that they all share, cut between words."""
    if len(columns) < 2:
        return
    first = columns[0]
    cuts = sorted({0, *(at for part in re.finditer(r"[^\W\d_]+|\d+|.", first) for at in part.span())})
    starts = [first[:at] for at in cuts if all(column.startswith(first[:at]) for column in columns)]
    ends = [first[at:] for at in cuts if all(column.endswith(first[at:]) for column in columns)]
    for start in starts:
        for end in ends:
            yield [column.removeprefix(start).removesuffix(end) for column in columns]
