"""Which libraries a run needs beyond foldwise's core: those of its file formats and of its plug-ins."""

import ast
import posixpath
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata

from foldwise.core.errors import InputError
from foldwise.data.readers import is_image, is_tfrecord
from foldwise.data.readers.reader import reader_for, readers
from foldwise.data.storage import Root
from foldwise.kaggle.wheels import is_installed

_FOR_TFRECORDS = ("google-crc32c",)
_HEAD_BYTES = 4096


def for_names(names: Iterable[str]) -> set[str]:
    """For files of which only the names are known."""
    needed: set[str] = set()
    for name in set(map(str.lower, names)):
        needed.update(_FOR_TFRECORDS if is_tfrecord(name) else ())
        needed.update(*(reader.libraries(name) for reader in readers() if name.endswith(reader.suffixes)))
    return needed


def for_unseen_files() -> set[str]:
    """Whatever this machine could read."""
    every = [*_FOR_TFRECORDS, *(library for reader in readers() for library in reader.libraries(None))]
    return set(filter(is_installed, every))


def for_folders(location: str | None, folders: Iterable[str | None]) -> set[str]:
    """For the files under a root. None stands for a root that is not here, or a folder that is not named."""
    if location is None:
        return for_unseen_files()
    root, needed = Root(location), set()
    for folder in {folder or "" for folder in folders}:
        is_here = not root.is_remote(folder) and root.exists(folder)
        needed |= _for_folder(root, folder) if is_here else for_unseen_files()
    return needed


def _for_folder(root: Root, folder: str) -> set[str]:
    names = [posixpath.join(folder, name) for name in root.files(folder)] or [folder]
    needed = for_names(names)
    # A name may say nothing, as a DICOM file's often does, so one file of each sort is looked into.
    sorts = {_sort_of(name): name for name in names}
    for name in sorts.values():
        with suppress(InputError):
            if name != folder and name.lower().endswith(".zip"):
                needed |= _for_folder(root, name)
            else:
                needed.update(reader_for(root.read(name, _HEAD_BYTES)).libraries(name))
    return needed


def _sort_of(name: str) -> tuple[str, str]:
    is_told = is_image(name) or name.lower().endswith((".zip", ".csv"))
    return name.partition("/")[0], posixpath.splitext(name)[1] if is_told else ""


def for_modules(modules: Collection[str]) -> set[str]:
    """The installed libraries that provide these top-level modules."""
    foreign = set(modules) - sys.stdlib_module_names - {"foldwise", "torch", "timm", "numpy"}
    return {library for module in foreign for library in _providers().get(module, ())}


def imports_in(source: bytes) -> Iterator[str]:
    """The top-level modules that Python code imports, anywhere in it."""
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(source)):
            match node:
                case ast.Import(names):
                    yield from (alias.name.partition(".")[0] for alias in names)
                case ast.ImportFrom(str(module), _, 0) | ast.Call(
                    ast.Name("__import__" | "import_module") | ast.Attribute(_, "import_module"),
                    [ast.Constant(str(module))],
                ):
                    yield module.partition(".")[0]


_providers = cache(metadata.packages_distributions)
