"""Libraries that Kaggle's images lack, as wheels for each Python that a notebook may get."""

import re
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterable, Iterator
from email import message_from_bytes
from functools import cache
from importlib import metadata
from pathlib import Path

from packaging import tags
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

from foldwise.core import console
from foldwise.core.errors import FoldwiseError
from foldwise.core.files import atomic, locked
from foldwise.kaggle.credentials import redact
from foldwise.kaggle.package import Files

PYTHONS = ((3, 12), (3, 13))
_PLATFORMS = (*(f"manylinux_2_{minor}_x86_64" for minor in range(35, 16, -1)), "manylinux2014_x86_64")
# Both images hold these, and another build of one could break what else is there.
_ON_KAGGLE = re.compile(
    "foldwise|torch|torchvision|torchaudio|torch-xla|triton|nvidia-.*|jax|jaxlib|tensorflow|keras|timm|"
    "transformers|huggingface-hub|safetensors|albumentations|albucore|opencv-.*|pillow|numpy|scipy|pandas|"
    "pyarrow|scikit-learn|matplotlib|pydantic|pyyaml|requests|rich|tqdm|psutil|fsspec|filelock|jinja2|six|"
    "packaging|setuptools|typing-extensions|ipython"
)
_NOT_CODE = {"..", "__pycache__", "test_files", "charset_files", "direct_url.json"}
_MOST_BYTES = 300_000_000


def wheels_for(libraries: Iterable[str], folder: Path) -> Files:
    """These libraries and what they depend on, at the versions installed here. `folder` keeps them."""
    files: Files = {}
    waiting, seen = [Requirement(library) for library in sorted(libraries)], set()
    with locked(folder):
        while waiting:
            wanted = waiting.pop(0)
            name = canonicalize_name(wanted.name)
            if _ON_KAGGLE.fullmatch(name) or (name, *sorted(wanted.extras)) in seen:
                continue
            seen.add((name, *sorted(wanted.extras)))
            try:
                for python in PYTHONS:
                    wheel = _wheel(wanted, python, folder)
                    files[f"spare/{name}/{wheel.name}"] = wheel
                    waiting += _dependencies(wheel, wanted.extras, python)
            except FoldwiseError as error:
                console.warn(
                    f"{name} may be needed on Kaggle, and does not travel for Python {_dotted(python)}: "
                    f"{error.problem} Put its wheel in {folder}, or run this again with pip's index in reach."
                )
    return files


def is_installed(library: str) -> bool:
    return _installed(Requirement(library)) is not None


def _wheel(wanted: Requirement, python: tuple[int, int], folder: Path) -> Path:
    if installed := _installed(wanted):
        wanted = Requirement(f"{wanted.name}=={Version(installed.version).public}")
    if not _find(wanted, python, folder):
        own = _tags_of(installed) & _supported(python) if installed else set()
        if installed and own:
            _repack(installed, min(own, key=str), folder)
        else:
            _download(wanted, python, folder)
    if not (wheel := _find(wanted, python, folder)) or wheel.stat().st_size > _MOST_BYTES:
        raise FoldwiseError(f"It has no wheel of under {console.size(_MOST_BYTES)} for that Python.")
    return wheel


def _installed(wanted: Requirement) -> metadata.Distribution | None:
    found = next(iter(metadata.distributions(name=wanted.name)), None)
    return found if found and wanted.specifier.contains(found.version, prereleases=True) else None


def _find(wanted: Requirement, python: tuple[int, int], folder: Path) -> Path | None:
    fitting = {}
    for path in sorted(folder.glob("*.whl")):
        name, version, _, its_tags = parse_wheel_filename(path.name)
        is_it = name == canonicalize_name(wanted.name) and wanted.specifier.contains(
            version, prereleases=True
        )
        if is_it and its_tags & _supported(python):
            fitting[version] = path
    return fitting[max(fitting)] if fitting else None


@cache
def _supported(python: tuple[int, int]) -> frozenset[tags.Tag]:
    abi = f"cp{python[0]}{python[1]}"
    compiled = tags.cpython_tags(python, [abi], _PLATFORMS)
    return frozenset([*compiled, *tags.compatible_tags(python, abi, _PLATFORMS)])


def _tags_of(installed: metadata.Distribution) -> set[tags.Tag]:
    lines = re.findall(r"^Tag: *(\S+)", installed.read_text("WHEEL") or "", re.MULTILINE)
    return {tag for line in lines for tag in tags.parse_tag(line)}


def _repack(installed: metadata.Distribution, tag: tags.Tag, folder: Path) -> None:
    """An installed copy that runs there too, such as any pure-Python one, needs no network."""
    name = canonicalize_name(installed.name).replace("-", "_")
    path = folder / f"{name}-{installed.version}-{tag}.whl"
    with atomic(path) as draft, zipfile.ZipFile(draft, "w") as wheel:
        for file in sorted(installed.files or ()):
            if not _NOT_CODE & set(file.parts):
                # A bare ZipInfo has no time in it, so the package's key does not change.
                wheel.writestr(zipfile.ZipInfo(file.as_posix()), file.read_binary(), zipfile.ZIP_DEFLATED)


def _download(wanted: Requirement, python: tuple[int, int], folder: Path) -> None:
    console.say(f"Fetching {wanted.name}{wanted.specifier} for Kaggle's Python {_dotted(python)}.")
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--no-input"]
    command += [
        "--retries=1",
        f"--python-version={_dotted(python)}",
        *(f"--platform={p}" for p in _PLATFORMS),
    ]
    with tempfile.TemporaryDirectory(dir=folder) as draft:
        command += [f"--dest={draft}", f"{wanted.name}{wanted.specifier}"]
        if (pip := subprocess.run(command, capture_output=True, text=True)).returncode:
            last = pip.stderr.strip().rpartition("\n")[2]
            raise FoldwiseError(f'pip says "{redact(last)}".')
        for wheel in Path(draft).iterdir():
            wheel.replace(folder / wheel.name)


def _dependencies(wheel: Path, extras: set[str], python: tuple[int, int]) -> Iterator[Requirement]:
    with zipfile.ZipFile(wheel) as archive:
        (name,) = filter(re.compile(r"[^/]+\.dist-info/METADATA").fullmatch, archive.namelist())
        lines = message_from_bytes(archive.read(name)).get_all("Requires-Dist", [])
    there = {"sys_platform": "linux", "platform_system": "Linux", "platform_machine": "x86_64"}
    there |= {
        "os_name": "posix",
        "python_version": _dotted(python),
        "python_full_version": f"{_dotted(python)}.0",
    }
    for each in map(Requirement, lines):
        if not each.marker or any(each.marker.evaluate(there | {"extra": extra}) for extra in ("", *extras)):
            yield each


def _dotted(python: tuple[int, int]) -> str:
    return f"{python[0]}.{python[1]}"
