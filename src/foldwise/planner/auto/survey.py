"""Look at the data once: what all runs need to be told about it, and its profile."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from foldwise.blending.combine import is_order_only
from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.data.competition import Competition
from foldwise.data.duplicates import find_duplicates
from foldwise.data.readers import ImageFiles
from foldwise.data.readers.assembly import FULL_SIZE
from foldwise.data.tables.infer_columns import likely_group
from foldwise.planner.auto.clock import Clock
from foldwise.planner.auto.facts import DataProfile, Machine, Stated
from foldwise.planner.auto.reading import image_keys, mask_order, spread
from foldwise.planner.derived import derive
from foldwise.session import Session
from foldwise.targets import target_for
from foldwise.targets.infer_task import MasksFound
from foldwise.targets.matrix import dense

_SIZED, _TIMED = 12, 32
_HASHING_SHARE, _HASH_DISTANCE = 0.05, 8
_FEWEST_PAIRS, _MOST_PAIRS = 10, 500
_RARE = 0.04
_FEWEST_SLICES = 8


@dataclass
class Survey:
    """`session` always holds the user's config with the `settings` that have been found so far."""

    config: Config
    session: Session
    settings: dict[str, Any] = field(default_factory=dict)

    def choose(self, keys: Mapping[str, Any], reason: str = "") -> None:
        """Only what the user has not stated. Without a `reason`, nothing is said."""
        stated = Stated.of(self.config)
        if keys := {key: value for key, value in keys.items() if not stated.has(key)}:
            self.settings |= keys
            self.session = self._with({})
            if reason:
                console.say(f"{', '.join(f'{key}={value}' for key, value in keys.items())}: {reason}.")

    def read_tables(self) -> None:
        """After this `session.competition` can be read, and a submission written."""
        task = self.config.task
        if not task.has_masks:
            try:
                _ = self.session.competition
            except MasksFound:
                self.choose({"task.kind": "segmentation"}, "the labels are run lengths")
        if self.session.config.task.has_masks and not (task.masks.order or task.masks.files):
            either = self._with({"task.masks.order": "columns"})
            order = mask_order(either.competition, either.shard_store.files)
            self.choose({"task.masks.order": order}, "read that way, the masks fit the images")

    def look(self, machine: Machine, budget: float, clock: Clock) -> DataProfile:
        found = image_keys(self.session.shard_store.files, 32 if machine.is_accelerator else 24)
        self.choose(
            {f"task.images.{key}": value for key, value in found.items()}, "so the files are laid out"
        )
        competition = self.session.competition
        if column := likely_group(competition.columns.iloc[competition.train]):
            self.choose({"task.group": column}, "it names groups of rows, which a fold must not split")
        started, read = clock.now(), _sample(self.session.shard_store.files, _TIMED, 320)
        seconds = (clock.now() - started) / len(read)
        self._find_copies(seconds * len(competition.ids) <= _HASHING_SHARE * budget)
        return _profile(self.session, read, seconds)

    def _find_copies(self, has_time: bool) -> None:
        stated, session = Stated.of(self.config), self.session
        if any(stated.has(f"folds.{key}") for key in ("hash_distance", "file", "method")):
            return
        if not has_time:
            console.say("Copies are not looked for, to save time. folds.hash_distance=8 would find them.")
            return
        competition, distance = session.competition, _HASH_DISTANCE
        if _are_look_alikes(competition, pairs := _training_copies(session, distance)):
            console.say(f"{len(pairs):,} training images look like others, but too often differ in label.")
            pairs = _training_copies(session, distance := 0)
        if not (copies := len(pairs)):
            console.say("No training image is a copy of another.")
        elif len(competition.train) - copies < 4 * session.config.folds.count:
            console.say("Nearly all of the images look alike, so that is not taken for copying.")
        else:
            reason = f"{copies:,} training images are copies of others, and stay in their folds"
            self.choose({"folds.hash_distance": distance}, reason)

    def _with(self, keys: Mapping[str, Any]) -> Session:
        return Session(derive(self.config, self.config.name, {**self.settings, **keys}), parent=self.session)


def _training_copies(session: Session, distance: int) -> np.ndarray:
    pairs = find_duplicates(session.competition, session.shard_store.files, session.paths.cache, distance)
    return pairs[np.isin(pairs, session.competition.train).all(axis=1)]


def _are_look_alikes(competition: Competition, pairs: np.ndarray) -> bool:
    """Copies share their labels. Those of images that are only of one kind differ much as any two do."""
    if len(pairs) < _FEWEST_PAIRS or competition.labels.masks is not None:
        return False
    pairs = pairs[spread(np.arange(len(pairs)), _MOST_PAIRS)]
    strangers = np.random.default_rng(0).choice(competition.train, (2, _MOST_PAIRS))

    def apart(*sides: np.ndarray) -> float:
        left, right = (dense(competition.labels.take(rows).cells) for rows in sides)
        return float(np.nansum(np.square(left - right)) / len(left))

    return apart(*pairs.T) > 0.4 * apart(*strangers)


def _sample(files: ImageFiles, count: int, size: int) -> list[tuple[int, int, bool]]:
    """Some images' height and width, and whether they are in 8-bit colour."""

    def facts(_: bytes, image: np.ndarray) -> tuple[int, int, bool]:
        is_rgb = image.dtype == np.uint8 and image.shape[-1] == 3
        return image.shape[-3], image.shape[-2], is_rgb and bool((image[..., 0] != image[..., 2]).any())

    source = files.sources[0]
    if not len(present := np.flatnonzero(source.sizes >= 0)):
        raise source.nothing_found()
    found = list(files.map(facts, spread(present, min(count, max(len(present) // 8, 2))), size))
    if not (readable := [each for each in found if not isinstance(each, InputError)]):
        raise found[0]  # type: ignore[misc]
    return readable


def _profile(session: Session, read: list[tuple[int, int, bool]], read_seconds: float) -> DataProfile:
    competition, options = session.competition, session.config.task.images
    target, labels = target_for(competition.task), competition.labels.take(competition.train)
    if labels.masks is None:
        shapes = np.array(_sample(session.shard_store.files, _SIZED, FULL_SIZE))[:, :2]
    else:
        known = [mask.shape for mask in labels.masks[:, 0] if mask.shape[0] > 1]
        shapes = np.array(known) // (options.downscale or 1)
    height, width = np.median(shapes, axis=0)
    low, high = np.percentile(np.log(shapes[:, 0] / shapes[:, 1]), [15, 85])
    if low < 0.1 and high > -0.1:
        height = width = np.median(np.sqrt(shapes.prod(axis=1)))
    is_binary = target.exclusive and not target.one_hot
    minds_only_order = is_order_only(competition.task) or session.metric.needs_decisions
    return DataProfile(
        rows=len(competition.train) + len(competition.extra),
        test_rows=len(competition.test),
        folds=session.folds.count,
        outputs=len(competition.task.outputs),
        height=round(height),
        width=round(width),
        shorter_side=int(shapes.min(axis=1).max()),
        items=options.stored.items,
        is_photo=2 * sum(colour for *_, colour in read) >= len(read),
        is_volume=(options.items or 1) >= _FEWEST_SLICES and not options.tile and len(options.series) <= 1,
        has_classes=target.has_classes or target.has_grades,
        has_gallery=target.has_gallery,
        has_masks=target.has_masks,
        empty_share=float((labels[:].astype(float) == 0).mean()) if target.has_masks else 0,
        thickness=_thickness(labels.masks),
        has_rare_positives=bool(is_binary and minds_only_order and 0 < labels.mean()[0] < _RARE),
        metric=session.metric.name,
        read_seconds=read_seconds,
    )


def _thickness(masks: np.ndarray | None) -> float:
    drawn = [] if masks is None else [mask for mask in masks.flat if mask.area]
    shares = [2 * mask.area / len(mask.edges) / math.sqrt(math.prod(mask.shape)) for mask in drawn]
    return min(float(np.median(shares)), 1.0) if shares else 0.0


def in_words(data: DataProfile) -> str:
    items = f"{data.items} {'slices' if data.is_volume else 'images'} of " * (data.items > 1)
    what = "colour photos" if data.is_photo else "not colour photos"
    rare = " Positives are rare, so training draws them more often." * data.has_rare_positives
    return (
        f"Data: {data.rows:,} labelled and {data.test_rows:,} test rows, each {items}about "
        f"{data.height} x {data.width} px ({what}), scored by {data.metric}.{rare}"
    )
