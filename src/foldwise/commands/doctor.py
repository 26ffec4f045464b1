"""Try the config for a few steps, and say what would waste the device. No run is made or changed."""

import tempfile
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from foldwise.config import Config
from foldwise.config.training import DeviceConfig
from foldwise.core import console
from foldwise.doctor.examination import Examination, wanted_plan
from foldwise.doctor.resource_checks import Workload
from foldwise.doctor.results import FeedSpeed, Finding
from foldwise.doctor.sample import trial_images
from foldwise.doctor.setup_checks import check_environment, check_versions
from foldwise.doctor.target.compiler import tpu_named
from foldwise.doctor.target.fit import check_target
from foldwise.inference.tta import Views
from foldwise.session import Session

_NO_FEED = dict.fromkeys(field.name for field in fields(FeedSpeed))
_INDENT = 21


def doctor(config: Config, target: str | None = None) -> dict[str, Any]:
    findings, figures = _examine(config) if target is None else _compile_for(config, target)
    levels = Counter(finding.level for finding in findings)
    console.say(f"{levels['ok']} ok, {levels['warn']} warn, {levels['fail']} fail.")
    return {"findings": [asdict(finding) for finding in findings], "feed": _NO_FEED} | figures


def workload(session: Session) -> Workload:
    config, places = session.config, (session.paths.data, session.shard_store.home)
    views, plan = Views.of(config.predict), wanted_plan(config.device)
    return Workload(config.recipe, config.loader, views, config.device, plan, session.folds, *places)


def _examine(config: Config) -> tuple[list[Finding], dict[str, Any]]:
    findings = _shown([check_versions(config.device), *check_environment()])
    session = Session(config)
    with (
        tempfile.TemporaryDirectory() as scratch,
        Examination(workload(session), session.competition, session.paths.cache / "doctor.log") as exam,
    ):
        sample, images = trial_images(session.shard_store, Path(scratch))
        findings += _shown([images]) + _shown(exam.findings(sample))
    return findings, {
        "feed": asdict(exam.feed) if exam.feed else _NO_FEED,
        "step_seconds": exam.steps.step_seconds if exam.steps else None,
        "projected_seconds": exam.seconds,
    }


def _compile_for(config: Config, target: str) -> tuple[list[Finding], dict[str, Any]]:
    tpu = tpu_named(target)
    findings = _shown([check_versions(DeviceConfig(kind="tpu")), *check_environment()])
    if any(finding.level == "fail" for finding in findings):
        return findings, {"target": None}
    session = Session(config)
    about_step, estimate = check_target(
        config.recipe, config.device, session.competition, tpu, session.paths.cache
    )
    return findings + _shown(about_step), {"target": estimate}


def _shown(findings: Iterable[Finding]) -> list[Finding]:
    """Print each finding as it comes: a later check may take minutes."""
    seen = []
    for finding in findings:
        text = f"{finding.message}\n{finding.remedy}".strip().replace("\n", "\n" + " " * _INDENT)
        console.say(f"{finding.level:6}{finding.check}".ljust(_INDENT) + text)
        seen.append(finding)
    return seen
