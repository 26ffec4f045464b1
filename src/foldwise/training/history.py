"""A fit's finished epochs, and the best one's weights. The newest is scored while the next one trains."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Epoch, Fit
from foldwise.core import console, plugins
from foldwise.inference.average import score_of
from foldwise.modeling.backbone import Weights
from foldwise.runtime.job import Job
from foldwise.targets import metric_for
from foldwise.training.monitor import Monitor, epoch_line
from foldwise.training.schedule import epochs_since_best


class Scored(NamedTuple):
    epochs: list[Epoch]
    best: Weights | None


class History:
    """Its length is known at once. Whatever holds a score waits for it, and raises the metric's failure."""

    def __init__(self, job: Job, fit: Fit, monitor: Monitor, earlier: Scored) -> None:
        self._job, self._fit, self._monitor = job, fit, monitor
        task = job.competition.task
        self.metric = metric_for(task)
        tasks = task, *(head.task for head in task.heads)
        # A user's metric may draw from the generators that a step has just seeded, so it gets no thread.
        self._overlaps = not any(plugins.is_plugin(each.metric.name) for each in tasks)
        self._thread, self._count = ThreadPoolExecutor(1, "scoring"), len(earlier.epochs)
        self.scored: Callable[[], Scored] = lambda: earlier
        """Any thread may keep this and call it later: `add` replaces it."""

    def __len__(self) -> int:
        return self._count

    def add(self, epoch: Epoch, oof: Predictions | None, weights: Weights | None) -> None:
        """Score `epoch` by `oof` and say its line. `weights` are kept if it is the best so far."""
        arguments = self.scored(), epoch, oof, weights
        if self._overlaps:
            self.scored = self._thread.submit(self._extended, *arguments).result
        else:
            scored = self._extended(*arguments)
            self.scored = lambda: scored
        self._count += 1

    def merits(self) -> list[float]:
        return self._merits(self.scored().epochs)

    def score(self, oof: Predictions | None) -> float | None:
        return score_of(oof, self._job.competition, self.metric) if oof else None

    def close(self) -> None:
        self._thread.shutdown()

    def _extended(
        self, earlier: Scored, epoch: Epoch, oof: Predictions | None, weights: Weights | None
    ) -> Scored:
        epochs = [*earlier.epochs, epoch := epoch.model_copy(update={"score": self.score(oof)})]
        console.say(f"{self._fit}  {epoch_line(epoch, self._job.recipe.train.epochs, self.metric.name)}")
        self._monitor.watch_loader(epoch)
        is_best = weights is not None and epochs_since_best(self._merits(epochs)) == 0
        return Scored(epochs, weights if is_best else earlier.best)

    def _merits(self, epochs: list[Epoch]) -> list[float]:
        """Higher is better. Where there is no score, as in a refit, the training loss stands in."""
        sign = 1 if self.metric.higher_is_better else -1
        return [-epoch.loss if epoch.score is None else sign * epoch.score for epoch in epochs]
