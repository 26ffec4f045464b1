"""What a stored blend was made from, by named parts, so that a later command can tell what has changed."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from foldwise.artifacts.blends import BlendRecord
from foldwise.artifacts.runs import RunFolder
from foldwise.config.ensemble import EnsembleConfig, MemberFiles
from foldwise.config.images import ImageOptions
from foldwise.core.contents import checksum_of, content_key
from foldwise.core.errors import InputError, some
from foldwise.core.records import key_of
from foldwise.data.competition import Competition
from foldwise.data.readers import ImageFiles

Parts = dict[str, str]
"""A digest for each name. What is not at hand is left out, and so is never found to have changed."""


def member_parts(options: EnsembleConfig, runs: Iterable[RunFolder]) -> Parts:
    entries = [entry for entry in options.members if isinstance(entry, MemberFiles)]
    files = [path for entry in entries for path in (entry.oof, entry.test) if path and path.is_file()]
    parts = {str(path): checksum_of(path) for path in files}
    for run in runs:
        with suppress(InputError):
            parts |= {f"the model {run.name}/{r.fit.name}": r.checksum for r in run.results() if r.checksum}
    return parts


def table_parts(competition: Competition) -> Parts:
    rows, metric = competition.train, competition.task.metric
    table = Path(competition.folders[0].table).name
    parts = {f"the labels in {table}": key_of(competition.ids[rows], competition.labels.take(rows))}
    return parts | ({f"the metric {metric.name}": code} if (code := content_key(metric.name)) else {})


def column_parts(competition: Competition, names: Iterable[str]) -> Parts:
    """Of the columns that stackers saw, in the training and the test table."""
    rows = np.concatenate([competition.train, competition.test])
    table = competition.columns.iloc[rows].reindex(columns=list(names), fill_value="")
    return {
        f'the column "{name}"': key_of(competition.ids[rows], table[name].to_numpy(object)) for name in table
    }


def image_parts(competition: Competition, options: ImageOptions, cache: Path) -> Parts:
    if not len(competition.test):
        return {}
    folder = competition.folders[-1]
    digests = ImageFiles([folder], options, cache).digests
    return {f"the images in {folder.path}": key_of(folder.ids, digests)} if digests.any() else {}


def require_fresh(record: BlendRecord, path: Path, today: Parts) -> None:
    if changed := [name for name, digest in record.made_from.items() if today.get(name, digest) != digest]:
        raise InputError(
            f"{path} is out of date: {some(changed)} changed after it was made.", "Run `make ensemble` again."
        )
