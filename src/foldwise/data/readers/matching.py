"""Which file an id means."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache

from foldwise.core.errors import some
from foldwise.data.readers.reader import readers
from foldwise.data.storage import as_text

_RECORD_SUFFIXES = tuple(
    f".tfrec{rest}{zipped}" for rest in ("", "ord", "ords") for zipped in ("", ".gz", ".gzip", ".zlib", ".zz")
)


@cache
def _suffixes() -> set[str]:
    return {suffix for reader in readers() for suffix in reader.suffixes}


def is_image(name: str) -> bool:
    return posixpath.splitext(name)[1].lower() in _suffixes()


def is_slow_to_read(name: str) -> bool:
    return any(reader.isolated and name.lower().endswith(reader.suffixes) for reader in readers())


def is_tfrecord(name: str) -> bool:
    # TensorFlow's own tools number their files after the suffix: train.tfrecord-00003-of-00016.
    return name.lower().endswith(_RECORD_SUFFIXES) or ".tfrecord-" in name


def stem(name: str) -> str:
    """Without an image's extension. Other dots stay: a DICOM UID is full of them."""
    return name.rpartition(".")[0] if is_image(name) else name


def composed(name: str) -> str:
    """One spelling for names that look the same. macOS writes an accent as a letter and a mark."""
    return name if name.isascii() else unicodedata.normalize("NFC", as_text(name))


def _loosely(name: str) -> str:
    return stem(composed(name)).lower()


# From the strictest to the loosest: how an id is spelt, and how a file's path is spelt to meet it.
_SPELLINGS: tuple[tuple[Callable[[str], str], Callable[[str], str]], ...] = (
    (str, str),
    (str, stem),
    (str, posixpath.basename),
    (str, lambda name: stem(posixpath.basename(name))),
    (composed, composed),
    (composed, lambda name: stem(composed(name))),
    (composed, lambda name: posixpath.basename(composed(name))),
    (composed, lambda name: stem(posixpath.basename(composed(name)))),
    (_loosely, _loosely),
    (_loosely, lambda name: _loosely(posixpath.basename(name))),
)


def match(ids: Sequence[str], names: Collection[str], folder: str) -> tuple[list[str | None], dict[int, str]]:
    """Each id's file, and for each id that fits several files, which they are.

    A looser spelling never takes a file that another id has named more exactly.
    """
    wanted = [_within(id_, folder) for id_ in ids]
    found: list[str | None] = [None] * len(ids)
    ambiguous: dict[int, str] = {}
    for spell_id, spell_name in _SPELLINGS:
        if not (rows := [row for row, name in enumerate(found) if name is None and row not in ambiguous]):
            break
        taken = set(found)
        spelt, clashes = _by_spelling((name for name in names if name not in taken), spell_name)
        for row in rows:
            if (spelling := spell_id(wanted[row])) in clashes:
                ambiguous[row] = as_text(some([spelt[spelling], *clashes[spelling]]))
            else:
                found[row] = spelt.get(spelling)
    return found, ambiguous


def _by_spelling(
    names: Iterable[str], spell: Callable[[str], str]
) -> tuple[dict[str, str], dict[str, list[str]]]:
    first: dict[str, str] = {}
    others = defaultdict(list)
    for name in names:
        if first.setdefault(spelling := spell(name), name) != name:
            others[spelling].append(name)
    return first, others


def _within(id_: str, folder: str) -> str:
    """Some tables give a path from the root, or one written on Windows."""
    return id_.replace("\\", "/").removeprefix("./").removeprefix(f"{posixpath.normpath(folder)}/")
