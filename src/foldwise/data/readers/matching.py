"""Which file an id means."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache
from itertools import product

from foldwise.core.errors import some
from foldwise.data.readers.reader import readers
from foldwise.data.storage import as_text

_RECORD_SUFFIXES = tuple(
    f".tfrec{rest}{zipped}" for rest in ("", "ord", "ords") for zipped in ("", ".gz", ".gzip", ".zlib", ".zz")
)


@cache
def _suffixes(*, pictures: bool) -> tuple[str, ...]:
    return tuple(end for reader in readers() if reader.holds_pictures == pictures for end in reader.suffixes)


def is_array(name: str) -> bool:
    return name.lower().endswith(_suffixes(pictures=False))


def is_image(name: str) -> bool:
    return name.lower().endswith(_suffixes(pictures=True)) or is_array(name)


def images_among(names: Iterable[str]) -> list[str]:
    """The pictures, or else the arrays: an array beside pictures is something else, such as an embedding."""
    images = list(filter(is_image, names))
    return [name for name in images if not is_array(name)] or images


def is_slow_to_read(name: str) -> bool:
    return is_array(name) or any(each.isolated and name.lower().endswith(each.suffixes) for each in readers())


def is_tfrecord(name: str) -> bool:
    # TensorFlow's own tools number their files after the suffix: train.tfrecord-00003-of-00016.
    return name.lower().endswith(_RECORD_SUFFIXES) or ".tfrecord-" in name


def stem(name: str) -> str:
    """Without an image's extension. Other dots stay: a DICOM UID is full of them."""
    return name.removesuffix(".gz").rpartition(".")[0] if is_image(name) else name


def composed(name: str) -> str:
    """One spelling for names that look the same. macOS writes an accent as a letter and a mark."""
    return name if name.isascii() else unicodedata.normalize("NFC", as_text(name))


def _loosely(name: str) -> str:
    return stem(composed(name)).lower()


Spelling = tuple[Callable[[str], str], Callable[[str], str]]

# From the strictest to the loosest: how an id is spelt, and how a file's path is spelt to meet it.
_SPELLINGS: tuple[Spelling, ...] = (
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
    arrays = set(filter(is_array, names))
    kinds = [[name for name in names if name not in arrays], sorted(arrays)] if arrays else [names]
    for candidates, (spell_id, spell_name) in _attempts(kinds):
        if not (rows := [row for row, name in enumerate(found) if name is None and row not in ambiguous]):
            break
        taken = set(found)
        spelt, clashes = _by_spelling((name for name in candidates if name not in taken), spell_name)
        for row in rows:
            if (spelling := spell_id(wanted[row])) in clashes:
                ambiguous[row] = as_text(some([spelt[spelling], *clashes[spelling]]))
            else:
                found[row] = spelt.get(spelling)
    return found, ambiguous


def _attempts(kinds: Sequence[Collection[str]]) -> list[tuple[Collection[str], Spelling]]:
    """An exact name wins. After that, a picture wins over an array."""
    exact, *looser = _SPELLINGS
    return [*product(kinds, [exact]), *product(kinds, looser)]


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
