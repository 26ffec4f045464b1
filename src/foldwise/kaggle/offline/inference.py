"""Every member of a bundle over the test set, one chunk of images at a time, against the clock."""

from pathlib import Path
from time import monotonic

import numpy as np

from foldwise.artifacts.predictions import Predictions
from foldwise.blending.plausibility import warn_if_odd
from foldwise.core import console, top_k
from foldwise.core.top_k import Values
from foldwise.data.competition import Competition
from foldwise.inference import pacing
from foldwise.inference.files import DecodedFiles
from foldwise.inference.pacing import Effort, Timing
from foldwise.kaggle.mounts import is_rerun
from foldwise.kaggle.offline.records import BundleRecord
from foldwise.kaggle.offline.replicas import Replicas
from foldwise.targets import target_for

_WARM_UP_SHARE = 0.05


class Inference:
    def __init__(self, bundle: BundleRecord, folder: Path, test: Competition) -> None:
        self._bundle, self._folder, self._test = bundle, folder, test
        self.replicas = Replicas(bundle.verified_checkpoints(folder))
        self._chunk = self.replicas.chunk
        self._efforts = bundle.full_efforts()
        self._target = target_for(bundle.task)
        self._prior = self._target.as_prediction(bundle.prior)
        self._values: dict[str, list[Values]] = {name: [] for name in self._efforts}
        """A chunk at a time."""
        self.done = 0
        self.dropped: list[str] = []
        self.unreadable: dict[int, str] = {}
        self.timing = Timing({}, 0.0)
        self._watch = pacing.Stopwatch()

    def run(self, deadline: float) -> None:
        count = len(self._test.ids)
        with (
            DecodedFiles(self._test.folders, self.replicas.specs.values()) as files,
            self.replicas,
            console.progress("Predicting", count) as advance,
        ):
            self.unreadable = files.unreadable
            self.replicas.read_from(files)
            files.start(coming := range(count)[: self._chunk])
            while rows := coming:
                files.start(coming := range(rows.stop, count)[: self._chunk])
                seconds = self._predict(files, rows)
                advance(len(rows))
                if coming and not self._keep_pace(seconds, deadline - monotonic()):
                    lost = f"the last {count - rows.stop:,} images, which keep the fallback"
                    self._give_up([lost], "Out of time")
                    return

    def blend(self) -> Values:
        """A member that was dropped counts for no row: ranks and thresholds need one blend for all."""
        count = len(self._test.ids)
        if not self.done:
            return self._target.repeated(self._prior, count)
        # All chunks at once, so that a stacker sees each group whole.
        kept = [member.name for member in self._bundle.members if member.name in self._efforts]
        values = self._bundle.combiner(kept).predict_images(
            self._test.answers_of(self._test.test), self._test.columns, list(map(self._of, kept))
        )
        return self._target.filled(values, np.arange(count) < self.done, self._prior)

    def warn_of_odd_predictions(self) -> None:
        for member in self._bundle.members:
            if member.oof and member.name in self._efforts and self.done:
                test = Predictions(self._test.ids[: self.done], self._of(member.name))
                warn_if_odd(self._target, member.name, np.load(self._folder / member.oof), test)

    def _of(self, member: str) -> Values:
        return top_k.stacked(self._values[member])[: self.done]

    def _predict(self, files: DecodedFiles, rows: range) -> float:
        if rows.start == self._chunk:  # The first chunk paid for warming up.
            self._watch = pacing.Stopwatch()
        started = monotonic()
        files.wait(rows)
        self._watch.add(None, monotonic() - started, len(rows))
        for name, effort in list(self._efforts.items()):
            try:
                self._predict_member(name, effort, rows)
            except Exception as error:
                # Before the rerun a failure is free, and should stop the submission.
                if not is_rerun() or len(self._efforts) == 1:
                    raise
                del self._efforts[name]
                self._give_up([f"the member {name}"], f"After a failure ({error})")
        self.done = rows.stop
        self.timing = self._watch.timing(earlier=self.timing)
        return monotonic() - started

    def _predict_member(self, name: str, effort: Effort, rows: range) -> None:
        started = monotonic()
        values = self.replicas.predict(name, effort, rows, self._test.columns, self._bundle.task.top_k)
        # fp16 can overflow on one odd image, and a single NaN would void the submission.
        if broken := int((~(sound := top_k.finite_rows(values))).sum()):
            console.warn(f"{name} gave no number for {broken} images, which get the prior from it.")
        self._values[name].append(self._target.filled(values[sound], sound, self._prior))
        self._watch.add(name, monotonic() - started, self._chunk * effort.passes)  # A short chunk is padded.

    def _keep_pace(self, last_chunk: float, left: float) -> bool:
        """Lighten the efforts until the rest fits. False if not even the next chunk does."""
        if self.done == self._chunk and last_chunk < _WARM_UP_SHARE * left:
            return True
        images = len(self._test.ids) - self.done
        efforts = pacing.affordable(self._efforts, self.timing, images, left)
        if self._chunk * self.timing.of(efforts) > left:
            return False
        if lost := pacing.losses(self._efforts, efforts):
            needed = console.duration(images * self.timing.of(self._efforts))
            self._give_up(
                lost, f"{images:,} more images would take {needed} and {console.duration(left)} is left"
            )
        self._efforts = efforts
        return True

    def _give_up(self, lost: list[str], reason: str) -> None:
        self.dropped += lost
        console.warn(f"{reason}: dropping {'; '.join(lost)}.")
