"""Every member of a bundle over the test set, one chunk of images at a time, against the clock."""

from pathlib import Path
from time import monotonic

import numpy as np
import torch

from foldwise.blending.combine import combine
from foldwise.config.training import DeviceConfig
from foldwise.core import console
from foldwise.data.batch import Crop
from foldwise.data.competition import Competition
from foldwise.device import open_device
from foldwise.inference.eval_step import Predictor
from foldwise.kaggle.mounts import is_rerun
from foldwise.kaggle.offline import pace
from foldwise.kaggle.offline.pace import Effort, Timing
from foldwise.kaggle.offline.reader import Chunk, Reader, View
from foldwise.kaggle.offline.records import BundleRecord

CHUNK = 32
_WARM_UP_SHARE = 0.05


class Inference:
    def __init__(self, bundle: BundleRecord, folder: Path, test: Competition) -> None:
        self._bundle, self._test = bundle, test
        # The rerun has no TPU, and XLA must not start in a notebook's own process.
        self.device = open_device(DeviceConfig(kind="cuda" if torch.cuda.is_available() else "cpu", cores=1))
        self._models = {
            member.name: [Predictor(folder / path, self.device) for path in member.checkpoints]
            for member in bundle.members
        }
        self._plan = pace.full_plan(bundle)
        self._values = {name: np.zeros((len(test.ids), len(bundle.prior))) for name in self._plan}
        self.done = 0
        self.dropped: list[str] = []
        self.unreadable: dict[int, str] = {}
        self.timing = Timing({}, 0.0)
        self._watch = pace.Stopwatch()

    def run(self, deadline: float) -> None:
        count = len(self._test.ids)
        with (
            Reader(self._test.folders, self._views()) as reader,
            console.progress("Predicting", count) as advance,
        ):
            self.unreadable = reader.unreadable
            coming = reader.start(range(min(CHUNK, count)), self._views())
            while coming.rows:
                chunk, end = coming, coming.rows.stop
                coming = reader.start(range(end, min(end + CHUNK, count)), self._views())
                seconds = self._predict(chunk)
                advance(len(chunk.rows))
                if coming.rows and not self._keep_pace(seconds, len(coming.rows), deadline - monotonic()):
                    self._give_up(
                        [f"the last {count - end:,} images, which keep the fallback"], "Out of time"
                    )
                    return

    def blend(self) -> np.ndarray:
        """A member that was dropped counts for no row: ranks and thresholds need one blend for all."""
        kept = [member for member in self._bundle.members if member.name in self._plan]
        values = np.tile(self._bundle.prior, (len(self._test.ids), 1))
        if self.done:
            parts = [self._values[member.name][: self.done] for member in kept]
            values[: self.done] = combine(
                self._bundle.task, self._bundle.method, [m.weight for m in kept], parts
            )
        return values

    def peak_device_memory(self) -> int | None:
        return torch.cuda.max_memory_reserved() if self.device.is_accelerator else None

    def _views(self) -> set[View]:
        return {
            _view(model, window)
            for name, effort in self._plan.items()
            for model in self._models[name][: effort.models]
            for window in effort.windows
        }

    def _predict(self, chunk: Chunk) -> float:
        if chunk.rows.start == CHUNK:  # The first chunk paid for warming up.
            self._watch = pace.Stopwatch()
        started = monotonic()
        chunk.wait()
        self._watch.add(None, monotonic() - started, len(chunk.rows))
        for name, effort in list(self._plan.items()):
            try:
                self._predict_member(name, effort, chunk)
            except Exception as error:
                # Before the rerun a failure is free, and should stop the submission.
                if not is_rerun() or len(self._plan) == 1:
                    raise
                del self._plan[name]
                self._give_up([f"the member {name}"], f"After a failure ({error})")
        self.done = chunk.rows.stop
        self.timing = self._watch.timing(earlier=self.timing)
        return monotonic() - started

    def _predict_member(self, name: str, effort: Effort, chunk: Chunk) -> None:
        started, rows = monotonic(), slice(chunk.rows.start, chunk.rows.stop)
        columns = self._test.columns.iloc[rows]
        views = [
            model.predict(chunk.pixels[_view(model, window)], effort.flips, columns)
            for model in self._models[name][: effort.models]
            for window in effort.windows
        ]
        values = np.concatenate(views).mean(axis=0, dtype=np.float64)
        # fp16 can overflow on one odd image, and a single NaN would void the submission.
        if broken := int((~np.isfinite(values)).any(axis=1).sum()):
            console.warn(f"{name} gave no number for {broken} images, which get the prior from it.")
        self._values[name][rows] = np.where(np.isfinite(values), values, self._bundle.prior)
        self._watch.add(name, monotonic() - started, len(chunk.rows) * effort.passes)

    def _keep_pace(self, last_chunk: float, coming: int, left: float) -> bool:
        """Lighten the plan until the rest fits. False if not even the next chunk does."""
        if self.done == CHUNK and last_chunk < _WARM_UP_SHARE * left:
            return True
        images = len(self._test.ids) - self.done
        plan = pace.affordable(self._plan, self.timing, images, left)
        if coming * self.timing.of(plan) > left:
            return False
        if lost := pace.losses(self._plan, plan):
            needed = console.duration(images * self.timing.of(self._plan))
            self._give_up(
                lost, f"{images:,} more images would take {needed} and {console.duration(left)} is left"
            )
        self._plan = plan
        return True

    def _give_up(self, lost: list[str], reason: str) -> None:
        self.dropped += lost
        console.warn(f"{reason}: dropping {'; '.join(lost)}.")


def _view(model: Predictor, window: Crop) -> View:
    return View(model.image_options, model.stored_size, model.image_size, window)
