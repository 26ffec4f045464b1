"""Code, a config and files, as the flat folder that becomes one private Kaggle dataset.

Kaggle unpacks archives, renames files with odd characters and limits the files at a dataset's top level.
So the small things go into one zip that is called .pack, and the large ones lie beside it under plain names.
"""

import hashlib
import json
import os
import re
import shutil
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Any

from foldwise.core.errors import InputError
from foldwise.core.files import atomic, digest_of, explained_disk_errors, locked, require_space
from foldwise.core.records import key_of
from foldwise.kaggle import unpack
from foldwise.kaggle.credentials import Credential, find_credentials

Files = dict[str, Path | bytes]
"""By their paths once unpacked."""

_MOST_LOOSE = 45
_LARGE = 8_000_000
_SHORTEST_SECRET = 8


@dataclass(frozen=True)
class Package:
    pack: Path
    key: str
    """Of the content. It is in the pack's name, so a notebook cannot run on an older dataset version."""

    @property
    def files(self) -> list[Path]:
        return sorted(path for path in self.pack.parent.iterdir() if not path.name.startswith("."))

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.files)

    def read(self, name: str) -> bytes:
        return zipfile.Path(self.pack, name).read_bytes()


def write_package(folder: Path, kind: str, config: Mapping[str, Any], files: Files) -> Package:
    """Make `folder` hold this package and nothing else."""
    text = json.dumps(config, indent=1, ensure_ascii=False)
    files = _own_code() | files | {"config.yaml": text.encode()}
    key = content_key(files)
    package = Package(folder / f"foldwise-{kind}-{key}.pack", key)
    loose = _loose_names(files)
    with locked(folder), explained_disk_errors(folder):
        if {path.name for path in package.files} != {package.pack.name, *loose.values()}:
            for stale in package.files:
                stale.unlink()
            for name, flat in loose.items():
                _link_or_copy(Path(str(files.pop(name))), folder / flat)
            files["parcel.json"] = json.dumps({"format": unpack.FORMAT, "loose": loose}).encode()
            _write_pack(package.pack, files)
    return package


def content_key(files: Files) -> str:
    """Reading every file for this is also the moment to refuse one that holds a Kaggle key."""
    credentials = find_credentials()
    return key_of({name: _digest(name, content, credentials) for name, content in files.items()})


def tree(source: Path, name: str) -> Files:
    """A file, or a folder without its hidden files (.env, .git, locks) and compiled code."""
    if source.is_file():
        return {name: source}
    found = {path.relative_to(source): path for path in sorted(source.rglob("*")) if path.is_file()}
    return {
        f"{name}/{relative.as_posix()}": path
        for relative, path in found.items()
        if not any(part.startswith(".") or part in ("__pycache__", "kaggle.json") for part in relative.parts)
    }


def _own_code() -> Files:
    module = Path(str(resources.files("foldwise")))
    # In a checkout these two are links to folders that may hold anything of the user's.
    linked = ("code/foldwise/configs/", "code/foldwise/notebooks/")
    code = {name: path for name, path in tree(module, "code/foldwise").items() if not name.startswith(linked)}
    code |= {f"code/foldwise/configs/{path.name}": path for path in sorted(module.glob("configs/*.yaml"))}
    return code | {"__main__.py": Path(unpack.__file__)}


def _digest(name: str, content: Path | bytes, credentials: list[Credential]) -> str:
    if isinstance(content, Path) and content.stat().st_size > _LARGE:
        return digest_of(content)
    data = content.read_bytes() if isinstance(content, Path) else content
    for credential in credentials:
        if len(credential.secret) >= _SHORTEST_SECRET and credential.secret.encode() in data:
            source = content if isinstance(content, Path) else name
            raise InputError(
                f"{source} holds your Kaggle key (the one in {credential.source}), and would be uploaded.",
                "Take the key out of it.",
            )
    return hashlib.sha256(data).hexdigest()


def _loose_names(files: Files) -> dict[str, str]:
    sizes = {name: path.stat().st_size for name, path in files.items() if isinstance(path, Path)}
    large = [name for name, size in sizes.items() if size > _LARGE or name.endswith(".safetensors")]
    largest = sorted(sorted(large, key=sizes.__getitem__)[-_MOST_LOOSE:])
    return {name: f"{number:02}-{_plain(name)}" for number, name in enumerate(largest)}


def _plain(name: str) -> str:
    suffix = ".safetensors" if name.endswith(".safetensors") else ".bin"
    return re.sub(r"[^A-Za-z0-9]+", "-", name.removesuffix(suffix))[-80:] + suffix


def _link_or_copy(source: Path, target: Path) -> None:
    try:
        os.link(source.resolve(), target)
    except OSError:
        require_space(target, source.stat().st_size, f"a copy of {source}")
        shutil.copyfile(source, target)


def _write_pack(path: Path, files: Files) -> None:
    with atomic(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as pack:
        for name, content in files.items():
            pack.writestr(name, content.read_bytes() if isinstance(content, Path) else content)
