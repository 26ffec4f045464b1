"""Measure foldwise beside its peers, and print a Markdown table. docs/performance.md gives the method."""

import argparse
import os
import platform
import sys
import tempfile
import time
import traceback
from importlib import metadata
from pathlib import Path

from benchmarks import peers
from benchmarks.harness import Bench, Result, Skip, measure_apart
from foldwise.core import console, host
from foldwise.core.errors import FoldwiseError, suggest

ROWS = {
    "feed": "feed:training",
    "doctor": "feed:doctors_figure",
    "crop": "feed:crop_and_flip",
    "workers": "feed:two_workers",
    "tta": "feed:tta",
    "packing": "packing:measure",
    "digests": "digests:measure",
    "tables": "tables:measure",
    "memory": "memory:eight_cores",
    "growth": "memory:growth",
    "classes": "many_classes:measure",
    "slide": "slide:measure",
    "masks": "masks:measure",
    "beans": "beans:measure",
    "progressive": "beans:progressive",
    "run": "beans:whole_run",
    "audit": "audit:measure",
    "auto-beans": "auto:beans",
    "auto-adrenal": "auto:adrenal",
    "auto-salt": "auto:salt",
    "step": "cpu_step:measure",
    "main": "main_process:measure",
    "accelerator": "accelerator:measure",
    "gpu": "gpu:measure",
}


def main() -> int:
    options = _options()
    os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
    peers.add_to_path()
    data = options.data.absolute()
    photos = (options.photos or data / "cassava" / "train_images").absolute()
    results: list[Result] = []
    notes, failed = [], False
    with tempfile.TemporaryDirectory(prefix="foldwise-bench-") as scratch:
        for row in options.rows or ROWS:
            start = time.perf_counter()
            try:
                found = measure_apart(ROWS[row], Bench(data, photos, Path(scratch), options.quick))
            except Skip as reason:
                notes.append(f"Skipped {row}: {reason}.")
            except Exception as error:  # The other rows' figures are still worth having.
                print(error if isinstance(error, FoldwiseError) else traceback.format_exc(), file=sys.stderr)
                notes.append(f"Failed {row}: see above.")
                failed = True
            else:
                results += found
                figures = ", ".join(result.figure for result in found)
                print(f"{row}: {figures} (took {console.duration(time.perf_counter() - start)})", flush=True)
    if options.quick:
        notes.append("This was a --quick run: its figures mean nothing.")
    print("", _machine(), "", *_table(results), "", *notes, sep="\n")
    return int(failed)


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"any of {', '.join(ROWS)} (default: all)")
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("FOLDWISE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"),
        help="a folder that holds cassava/, beans/, melanoma/ and rsna/, or some of them",
    )
    parser.add_argument("--photos", type=Path, help="JPEGs of 800x600 (default: DATA/cassava/train_images)")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, only to see that the rows run")
    options = parser.parse_args()
    for row in options.rows:
        if row not in ROWS:
            parser.error(f'there is no row "{row}". {suggest(row, ROWS)}')
    return options


def _table(results: list[Result]) -> list[str]:
    rows = [(r.what, r.beside, r.figure, r.verdict, r.detail) for r in results]
    header = [("what", "beside", "result", "target", "figures"), ("---",) * 5]
    return [f"| {' | '.join(cells)} |" for cells in header + rows] if rows else []


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    cpu = next(
        (line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine()
    )
    names = {"torch", "torch-xla", "opencv-python-headless", "albumentations", "ffcv", "lightning"}
    versions = {
        f"{d.name} {d.version}" for d in metadata.distributions() if d.name.replace("_", "-") in names
    }
    hardware = f"{host.usable_cpus()} CPUs ({cpu}), {console.size(host.memory_bytes())}"
    return f"{hardware}; Python {platform.python_version()}, {', '.join(sorted(versions))}"


if __name__ == "__main__":
    sys.exit(main())
