"""`python -m benchmarks.peers` installs FFCV and Lightning into .venv-peers, beside this environment.

The new environment sees this one's packages, so that every contender uses the same torch and OpenCV.
"""

import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

FOLDER = Path(__file__).parents[1] / ".venv-peers"
PACKAGES = Path(sysconfig.get_path("purelib", "venv", {"base": FOLDER}))


def add_to_path() -> None:
    """Last, so that the peers can shadow nothing."""
    sys.path.append(str(PACKAGES))


def install() -> None:
    venv.create(FOLDER, with_pip=True, symlinks=True)
    lines = [f"import site; site.addsitedir({folder!r})\n" for folder in site.getsitepackages()]
    (PACKAGES / "parent.pth").write_text("".join(lines))
    wanted = Path(__file__).with_name("requirements.txt").read_text().splitlines()
    # One at a time: FFCV needs a compiler and C libraries, and its failure should not cost the others.
    pip = [FOLDER / "bin" / "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps"]
    failed = [line for line in wanted if line and line[0] != "#" and subprocess.call([*pip, line])]
    if failed:
        sys.exit(
            f"Could not install {', '.join(failed)}; the benchmark will go on without.\n"
            "FFCV needs g++, pkg-config, libopencv-dev and libturbojpeg0-dev (Debian's names)."
        )


if __name__ == "__main__":
    install()
