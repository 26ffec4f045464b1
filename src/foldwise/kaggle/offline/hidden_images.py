"""The images of a rehearsal's test set: the ones at hand under new ids, laid out as the competition's are."""

import posixpath
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.files import require_space
from foldwise.data.competition import Competition
from foldwise.data.readers import ImageFiles
from foldwise.data.readers.containers import Container, container_for
from foldwise.data.readers.matching import stem
from foldwise.data.readers.row_files import RowFiles
from foldwise.data.tables.table import find_ids


def rows_at_hand(competition: Competition) -> np.ndarray:
    """The test rows, or the training rows where there are none until the rerun."""
    return competition.test if len(competition.test) else competition.train


def write_images(
    files: ImageFiles,
    competition: Competition,
    ids: Sequence[str],
    models: np.ndarray,
    root: Path,
    test_images: str | None,
    column: str | None,
) -> None:
    """`ids` have taken the table columns of the ids at hand in `models`, and so take their files.

    Where a hook makes the ids, both are values of its `column` instead.
    """
    rows = rows_at_hand(competition)
    source = files.locate(rows[0])[0]
    folder = source.folder.path
    if not len(competition.test):
        folder = test_images or folder.replace("train", "test")
    is_contained = container_for(source.folder.path) and not source.root.is_dir(source.folder.path)
    if isinstance(source, RowFiles) and not is_contained:
        known = competition.columns[column].to_numpy() if column else competition.ids
        rows = rows[find_ids(known[rows], models)]
    # The visible test set may be a single image, or have none, so training images follow it.
    if not isinstance(source, RowFiles) or (files.sizes[rows] < 0).all():
        rows = np.concatenate([rows, competition.train])
    if not len(rows := rows[files.sizes[rows] >= 0]):
        raise InputError("There are no images here to rehearse on.", "Run `make download`.")
    rows, target = np.resize(rows, len(ids)), root / folder.replace("*", "0")
    require_space(root, int(files.sizes[rows].sum()), "the rehearsal's images")
    if is_contained:
        _write_container(files, ids, rows, target)
    else:
        _write_files(files, ids, rows, target, column)


def extension(name: str) -> str:
    return name.removeprefix(stem(name))


def _write_files(
    files: ImageFiles, ids: Sequence[str], rows: np.ndarray, folder: Path, column: str | None
) -> None:
    for id_, (source, position) in zip(ids, map(files.locate, rows), strict=True):
        if isinstance(source, RowFiles):
            names = source.renamed(position, id_, column)
        else:
            names = {name: stem(id_) + (extension(name) or ".jpg") for name in source.names(position)}
        for name, new in names.items():
            (path := folder / posixpath.normpath(f"/{new}").lstrip("/")).parent.mkdir(
                parents=True, exist_ok=True
            )
            with path.open("wb") as file:
                file.writelines(source.chunks(name))


def _write_container(files: ImageFiles, ids: Sequence[str], rows: np.ndarray, path: Path) -> None:
    """From the rows that are in the first one's container."""
    entries = [source.entries[source.names(position)[0]] for source, position in map(files.locate, rows)]
    container = entries[0][0]
    assert isinstance(container, Container)
    path.parent.mkdir(parents=True, exist_ok=True)
    indices = np.resize([index for its, index in entries if its is container], len(ids))
    container.write_like(path, ids, indices.tolist())
