"""Try the config for a few steps, and say what would waste the device. No run is made or changed."""

import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from foldwise.commands.download import locate
from foldwise.commands.folds import prepare
from foldwise.commands.shards import ensure_shards, is_packed
from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.data.competition import Competition
from foldwise.data.tables import load_competition
from foldwise.doctor.examination import Examination
from foldwise.doctor.finding import Finding
from foldwise.doctor.measurements import FeedSpeed
from foldwise.doctor.sample import TrialImages, pack_sample
from foldwise.doctor.setup_checks import check_environment, check_versions
from foldwise.doctor.target.compiler import tpu_named
from foldwise.doctor.target.fit import check_target
from foldwise.doctor.variant import variant

_NO_FEED = dict.fromkeys(field.name for field in fields(FeedSpeed))
_INDENT = 21


def doctor(config: Config, target: str | None = None) -> dict[str, Any]:
    findings, figures = _examine(config) if target is None else _compile_for(config, target)
    levels = Counter(finding.level for finding in findings)
    console.say(f"{levels['ok']} ok, {levels['warn']} warn, {levels['fail']} fail.")
    return {"findings": [asdict(finding) for finding in findings], "feed": _NO_FEED} | figures


def _examine(config: Config) -> tuple[list[Finding], dict[str, Any]]:
    findings = _shown([check_versions(config.device), *check_environment()])
    competition, folds = prepare(config)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Examination(config, competition, folds, _log(config)) as exam,
    ):
        sample, images = _sample(config, competition, Path(scratch))
        findings += _shown([images]) + _shown(exam.findings(sample))
    return findings, {
        "feed": asdict(exam.feed) if exam.feed else _NO_FEED,
        "step_seconds": exam.steps.step_seconds if exam.steps else None,
        "projected_seconds": exam.seconds,
    }


def _compile_for(config: Config, target: str) -> tuple[list[Finding], dict[str, Any]]:
    tpu = tpu_named(target)
    findings = _shown([check_versions(variant(config, device={"kind": "tpu"}).device), *check_environment()])
    if any(finding.level == "fail" for finding in findings):
        return findings, {"target": None}
    about_step, estimate = check_target(config, load_competition(config, locate(config)), tpu, _log(config))
    return findings + _shown(about_step), {"target": estimate}


def _sample(config: Config, competition: Competition, scratch: Path) -> tuple[TrialImages | None, Finding]:
    if not is_packed(config, competition):
        return pack_sample(config, competition, scratch)
    try:
        shards = ensure_shards(config, competition)
    except InputError as error:
        return None, Finding.of("images", error)
    packed = f"{shards.usable.sum():,} of {len(shards):,} images are packed, as {shards.storage} shards."
    return TrialImages.of_packed(shards, competition), Finding("images", "ok", packed)


def _log(config: Config) -> Path:
    return config.paths.data / "cache" / "doctor.log"


def _shown(findings: Iterable[Finding]) -> list[Finding]:
    """Print each finding as it comes: a later check may take minutes."""
    seen = []
    for finding in findings:
        text = f"{finding.message}\n{finding.remedy}".strip().replace("\n", "\n" + " " * _INDENT)
        console.say(f"{finding.level:6}{finding.check}".ljust(_INDENT) + text)
        seen.append(finding)
    return seen
