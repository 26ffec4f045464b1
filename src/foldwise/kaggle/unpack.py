"""The first thing that a notebook runs. It travels as a pack's __main__.py, so it cannot import foldwise."""

import json
import os
import re
import shutil
import sys
import tempfile
import zipfile
from importlib import invalidate_caches, metadata
from pathlib import Path

FORMAT = 1
HOME, WORKING = "${FOLDWISE_HOME}", "${FOLDWISE_WORKING}"
"""In the packed config, these stand for folders that are known only on arrival."""


def unpack(pack: Path, working: Path) -> Path:
    """Lay a package out in a scratch folder, make that the working directory and make its code importable."""
    home = Path(tempfile.gettempdir(), pack.stem)
    with zipfile.ZipFile(pack) as archive:
        archive.extractall(home)
    for name, loose in json.loads((home / "parcel.json").read_text())["loose"].items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).unlink(missing_ok=True)
        (home / name).symlink_to(pack.absolute().with_name(loose))
    _fill_in(home / "config.yaml", {HOME: home, WORKING: working.absolute()})
    for run in home.glob("runs/*"):
        # A second pass in one kernel must not undo what the first has trained.
        if not (target := working / "data" / "runs" / run.name).exists():
            shutil.copytree(run, target, copy_function=shutil.copyfile)
    _make_importable(home / "code", home / "spare")
    os.chdir(home)
    return home


def _fill_in(config: Path, folders: dict[str, Path]) -> None:
    text = config.read_text(encoding="utf-8")
    for mark, folder in folders.items():
        text = text.replace(mark, json.dumps(str(folder))[1:-1])
    config.write_text(text, encoding="utf-8")


def _install(library: Path, code: Path) -> None:
    """From the one of its wheels that suits this Python."""
    from packaging.tags import sys_tags
    from packaging.utils import parse_wheel_filename

    wheels = {tag: wheel for wheel in library.iterdir() for tag in parse_wheel_filename(wheel.name)[3]}
    if not (wheel := next((wheels[tag] for tag in sys_tags() if tag in wheels), None)):
        print(f"Warning: no build of {library.name} for Python {sys.version.split()[0]} came along.")
        return
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            member.filename = re.sub(r"^[^/]+\.data/(purelib|platlib)/(?=.)", "", member.filename)
            archive.extract(member, code)


def _make_importable(code: Path, spare: Path) -> None:
    """Here and in child interpreters. A spare library is used only where the image has none of its own."""
    for library in sorted(spare.glob("*")):
        if not any(metadata.distributions(name=library.name, path=[str(code), *sys.path])):
            _install(library, code)
    invalidate_caches()
    if str(code) in sys.path:
        return
    for name in [name for name in sys.modules if name.partition(".")[0] == "foldwise"]:
        del sys.modules[name]
    sys.path.insert(0, str(code))
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(code), os.environ.get("PYTHONPATH")]))
