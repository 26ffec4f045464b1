"""Run the bundle here as the rerun will, and project its time and memory to the hidden test set."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import FoldwiseError
from foldwise.data.submission import check_submission
from foldwise.inference import pacing
from foldwise.kaggle import notebooks
from foldwise.kaggle.download import competition_slug
from foldwise.kaggle.offline.records import USABLE_SHARE, BundleRecord, InferenceRecord
from foldwise.kaggle.offline.rehearsal import run_offline, write_hidden_set
from foldwise.kaggle.package import Package
from foldwise.planner.after_auto import after_auto
from foldwise.session import Session

_HOST_MEMORY, _GPU_MEMORY = 30e9, 16e9
_BYTES_A_ROW = 2000
"""Its id, its table rows and its entry in the file listing. No pixels are kept."""


@after_auto
def rehearse(config: Config) -> dict[str, Any]:
    with Session(config) as session:
        package, submission = session.bundle(), session.paths.rehearsal(config.name)
    submission.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=submission.parent.absolute()) as scratch:
        report = _run(session, package, Path(scratch))
        shutil.copyfile(Path(scratch, "working", "submission.csv"), submission)
    bundle = BundleRecord.loads(package.read("bundle.json"), package.pack)
    return {"submission": str(submission)} | report.model_dump() | _project(config, bundle, report)


def _run(session: Session, package: Package, kaggle: Path) -> InferenceRecord:
    config, competition = session.config, session.competition
    count = config.kaggle.rehearsal_images or max(100, len(competition.test) * 5 // 4)
    slug = competition_slug(config.task) if config.task.competition else "hidden"
    hidden = kaggle / "input" / "competitions" / slug
    write_hidden_set(config.task, session.root, competition, count, hidden)
    (kaggle / "input" / "bundle").symlink_to(package.pack.parent.absolute())

    console.say(f"Running the inference notebook with no network, on {count:,} images with unseen ids.")
    if status := run_offline(
        notebooks.as_script(notebooks.render("inference", PACK=package.pack.name)), kaggle
    ):
        raise FoldwiseError(
            f"The bundle failed in rehearsal (exit code {status}), and would fail on Kaggle.",
            "The cause is above. The rerun has no network, and only the packages of Kaggle's image.",
        )
    check_submission(config.task, str(hidden), competition.task, kaggle / "working" / "submission.csv")
    return InferenceRecord.load(kaggle / "working" / "inference.json")


def _project(config: Config, bundle: BundleRecord, report: InferenceRecord) -> dict[str, Any]:
    images, limit = config.kaggle.hidden_images, 3600 * config.kaggle.rerun_hours
    timing, efforts = pacing.Timing(report.pass_seconds, report.other_seconds), bundle.full_efforts()
    seconds = report.setup_seconds + images * timing.of(efforts)
    lost = pacing.losses(
        efforts, pacing.affordable(efforts, timing, images, USABLE_SHARE * limit - report.setup_seconds)
    )
    row_bytes = _BYTES_A_ROW + 8 * (2 * bundle.task.top_k or len(bundle.prior)) * (len(bundle.members) + 3)
    memory = report.peak_memory + max(0, images - report.images) * row_bytes

    console.say(f"The submission is valid. On this machine ({report.device}):")
    console.table(
        ("", "images", "time", "memory"),
        [
            (
                "measured",
                f"{report.images:,}",
                console.duration(report.seconds),
                console.size(report.peak_memory),
            ),
            ("projected", f"{images:,}", console.duration(seconds), console.size(memory)),
            ("Kaggle's limit", "", console.duration(limit), console.size(_HOST_MEMORY)),
        ],
    )
    in_time = seconds <= USABLE_SHARE * limit
    if not in_time:
        console.warn(f"At this speed the rerun would drop {'; '.join(lost) or 'its last images'}.")
    if report.peak_device_memory is None:
        console.say("The rerun has a T4, which should run the networks faster than this CPU.")
    in_memory = memory <= _HOST_MEMORY and (report.peak_device_memory or 0) <= _GPU_MEMORY
    if not in_memory:
        console.warn(
            "That is more memory than Kaggle's notebook or its GPU has. Blend fewer or smaller models."
        )
    return {
        "hidden_images": images,
        "projected_seconds": seconds,
        "projected_memory": memory,
        "would_drop": lost,
        "fits": in_time and in_memory,
    }
