"""The plan's steps, done for real: each writes an ordinary config and hands it to a Session."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.artifacts.blends import BlendRecord
from foldwise.config import Config, load_config
from foldwise.core import console
from foldwise.core.errors import InputError, OutOfMemory
from foldwise.device.plan import choose
from foldwise.planner.auto import flips
from foldwise.planner.auto.costs import Timing
from foldwise.planner.auto.facts import DataProfile, Stated
from foldwise.planner.auto.flips import Verdicts
from foldwise.planner.auto.loop import Standings
from foldwise.planner.auto.plan import Choice, Flip, Trial
from foldwise.planner.auto.prospects import Situation
from foldwise.planner.auto.rules import CheckFlips
from foldwise.planner.auto.submissions import constant_score, is_no_worse, shows_skill
from foldwise.planner.derived import derive, write_config
from foldwise.session import Session
from foldwise.targets import target_for
from foldwise.targets.matrix import dense

_GMACS_A_TIMED_STEP = 25
"""On a CPU a few rows show the speed, and a whole batch could take half a minute."""
_KEPT_BY_EMBEDDINGS, _KEPT_BY_THUMBNAILS, _KEPT_BY_BOTH, _KEPT_IN_VOLUMES = 0.85, 0.7, 0.45, -0.2
"""The share of its skill that a flip must leave a model. Thumbnails lose half of it to a mere horizon, so
beside embeddings they only veto. Aligned scans lose some to any flip, and only a sided label reverses it."""
_ROWS_FOR_THE_GRAIN = 100
_BITS: dict[Flip, int] = {"HorizontalFlip": 1, "VerticalFlip": 2, "Transpose": 4}


@dataclass
class RealStages:
    session: Session
    """Of the user's config, with what the survey found."""
    folder: Path
    data: DataProfile
    blending: Mapping[str, Any] = field(default_factory=dict)
    """More keys for the blend's config."""

    def stop_at(self, deadline: float | None) -> None:
        self.session.stop_at = deadline

    def abort(self) -> None:
        self.session.kill_workers()

    def name_for(self, choice: Choice, taken: Sequence[str]) -> str:
        """An earlier plan's runs are left as they are."""
        number, ending = len(taken) + 1, f"{choice.backbone}-{'frozen-' * choice.frozen}{choice.size}"
        while (name := f"{self.session.config.name}-{number}-{ending}") in taken or (
            self.session.paths.run(name).path.exists()
        ):
            number += 1
        return name

    def path_of(self, name: str) -> Path:
        return self.folder / f"{name}.yaml"

    def measure(self, now: Situation, choice: Choice) -> Timing:
        backbone, seen, cores = now.backbones[choice.backbone], now.input(choice), now.machine.cores
        settings = now.recipes.settings(backbone, choice.model_copy(update={"start": None}))
        session = Session(derive(self.session.config, self.session.config.name, settings), self.session)
        gmacs, rows = now.recipes.gmacs(backbone, seen), session.config.train.batch_size
        if not now.machine.is_accelerator:
            rows = min(rows, cores * max(math.ceil(_GMACS_A_TIMED_STEP / gmacs / cores), 2))
        recipe = session.config.recipe.changed(model={"probe": None})
        while True:
            pool = session.pool(choose(session.config.device), now.machine.lanes)
            try:
                target = "foldwise.training.timing:time_recipe"
                speed = pool.call(target, recipe, session.competition, rows, not choice.frozen)
                break
            except OutOfMemory:  # Training splits such a batch by itself.
                if (rows := rows // (2 * cores) * cores) < 2:
                    raise
        doing, rate = ("embeds", speed.predict) if choice.frozen else ("trains on", speed.train)
        console.say(
            f"At {seen.height} x {seen.width} px {backbone.name} {doing} {1 / rate:,.1f} rows a second."
        )
        rates = speed.predict / gmacs, speed.train / gmacs
        return Timing(choice.family, seen.height * seen.width, *rates, speed.build, speed.compile)

    def safe_flips(self, step: CheckFlips) -> tuple[Flip, ...]:
        data, competition = self.data, self.session.competition
        if data.has_gallery:
            console.say("No flips: a mirrored individual may be another one.")
            return ()
        asked: list[Flip] = ["HorizontalFlip", "VerticalFlip"]
        asked += ["ItemFlip"] if data.is_volume else ["Transpose"] if data.height == data.width else []
        labels = competition.labels.take(competition.train)
        strata = target_for(competition.task).strata(labels.cells, data.folds)[1]
        rows = flips.balanced_rows(
            strata, min(step.rows, _ROWS_FOR_THE_GRAIN) if data.has_masks else step.rows
        )
        rows, small = self._thumbnails(rows)
        if labels.masks is None:
            found = self._verdicts(step, rows, small, asked) if len(rows) else []
        else:
            if len(rows) and flips.have_a_grain(small):
                console.say("Only HorizontalFlip is considered: the images have an up and a down.")
                asked = asked[:1]
            found = [flips.mask_verdicts(labels.masks[:: max(len(labels) // 1500, 1)], asked)]
        safe, unknown = list[Flip](), "unknown" if data.is_volume else "keeps"
        for flip in asked:
            verdicts = {each[flip] for each in found if flip in each}
            if "changes" in verdicts:
                why = "a class keeps to one side" if data.has_masks else "flipped images are predicted worse"
                console.say(f"No {flip}: {why}.")
            elif verdicts & {"keeps", unknown}:
                safe.append(flip)
                console.say(f"{flip} is used: on a sample of rows, it does not change the labels.")
            else:
                console.say(f"No {flip}: nothing shows that it keeps the labels.")
        return tuple(safe)

    def _thumbnails(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those of `rows` that can be read, and their pixels."""
        files = self.session.shard_store.files
        read = zip(rows, files.map(lambda _, image: flips.thumbnail(image), rows.tolist(), 64), strict=True)
        found = {row: image for row, image in read if isinstance(image, np.ndarray)}
        return np.array(list(found), np.int64), np.array(list(found.values()))

    def _verdicts(
        self, step: CheckFlips, rows: np.ndarray, small: np.ndarray, asked: list[Flip]
    ) -> list[Verdicts]:
        """By thumbnails, which see sides well, and by embeddings, which see the labels well."""
        session = self.session
        labels, folds = dense(session.competition.labels.take(rows).cells), session.folds.folds[rows]

        def judged(plain: np.ndarray, flipped: dict[Flip, np.ndarray], least: float) -> Verdicts:
            return flips.verdicts(
                plain, flipped, labels, folds, _KEPT_IN_VOLUMES if self.data.is_volume else least
            )

        turned = {flip: flips.outlines(flips.MOVES[flip](small)) for flip in asked}
        found = [judged(flips.outlines(small), turned, _KEPT_BY_BOTH if step.by else _KEPT_BY_THUMBNAILS)]
        if step.by:
            frozen = Session(self._config(step.by, step.by.done), session)
            spec = frozen.config.recipe.input
            moves = [f for f in asked if f in _BITS and (f != "Transpose" or spec.height == spec.width)]
            turned = {flip: frozen.embeddings(rows, flip=_BITS[flip]) for flip in moves}
            found.append(judged(frozen.embeddings(rows), turned, _KEPT_BY_EMBEDDINGS))
        return found

    def pack(self, trial: Trial) -> None:
        _ = Session(self._config(trial, trial.wanted), self.session).shards

    def train(self, trial: Trial, folds: int) -> None:
        session = Session(self._config(trial, folds), self.session)
        session.predict(session.train(None))
        self._write(trial, folds)

    def blend(self, trials: Sequence[Trial]) -> Standings:
        """The runs are averaged until one of them shows skill.

        Nesting cannot make a search among runs of noise honest: the models that choose for a fold have
        learned its labels, so their luck and its luck go together.
        """
        base, metric, constant = self.session.config, self.session.metric, self.constant_score
        is_free = len(trials) > 1 and not Stated.of(base).has("ensemble.method")
        if is_free and not shows_skill(self.submitted(), constant, metric):
            console.say("No run is known to be clearly better than a constant answer, so they are averaged.")
            record = self._blend(trials, {"ensemble.method": "mean"})
            if shows_skill(record, constant, metric):
                record = self._blend(trials, {})
        else:
            record = self._blend(trials, {})
        low, high = record.interval or (0.0, math.inf)
        merits = {member.name: metric.merit(member.score) for member in record.members}
        return Standings(merits, metric.merit(constant), (high - low) / 2)

    def _blend(self, trials: Sequence[Trial], keys: Mapping[str, Any]) -> BlendRecord:
        base, names = self.session.config, [trial.name for trial in trials]
        theirs = base.model_dump(mode="json")["ensemble"]["members"]
        config = derive(base, base.name, {"ensemble.members": [*theirs, *names], **self.blending, **keys})
        session, old = Session(config, self.session), self.submitted()
        ours = {path.stem for path in self.folder.glob("*.yaml")} | set(filter(_is_text, theirs))

        def accept(new: BlendRecord) -> bool:
            return is_no_worse(new, old, self.constant_score, session.metric, ours)

        if accept(record := session.blend(None, accept)):
            write_config(config, self.path_of(base.name), "The blend that wrote the submission.")
        else:
            console.say("That is worse than the submission, which stays as it is.")
        return record

    def submitted(self) -> BlendRecord | None:
        """The record of the submission, if it still holds for today's data and metric."""
        files, record = self.session.paths.blend(self.session.config.name), None
        with suppress(InputError):
            record = self.session.stored_blend()
        is_there = files.submission.is_file() or not self.data.test_rows
        return record if record and is_there and record.task == self.session.metric.task else None

    @cached_property
    def constant_score(self) -> float | None:
        return constant_score(self.session)

    def _config(self, trial: Trial, folds: int) -> Config:
        base = self.session.config
        numbers = base.train.folds or range(self.data.folds)
        chosen = {"train.folds": list(numbers[:folds])} if folds < len(numbers) else {}
        alone = load_config(base.model_dump(mode="json", exclude_unset=True, exclude={"ensemble"}))
        return derive(alone, trial.name, trial.settings | chosen)

    def _write(self, trial: Trial, folds: int) -> None:
        write_config(self._config(trial, folds), self.path_of(trial.name), f"Chosen because {trial.reason}.")


def _is_text(member: object) -> bool:
    return isinstance(member, str)
