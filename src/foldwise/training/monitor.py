"""An epoch's validation loss, where its time goes, and what makes XLA slow, each warned of once."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from foldwise.artifacts.runs import Epoch
from foldwise.core import console
from foldwise.core.errors import some
from foldwise.device.peers import Peers
from foldwise.modeling.losses import Criterion
from foldwise.runtime.context import WorkerContext
from foldwise.targets.matrix import Labels

_DOCTOR = "`make doctor` names the cause and the remedy."
_EXPECTED_COMPILES = 8
_STARVED_SHARE, _STARVED_SECONDS = 0.3, 2.0
"""Of an epoch. In a very short one, any hiccup of the machine is a large share."""


class Monitor:
    def __init__(self, context: WorkerContext, seconds: dict[str, float]) -> None:
        self._context = context
        self.seconds = defaultdict(float, seconds)
        self._transfers = 0

    @contextmanager
    def timing(self, name: str, *, may_compile: bool = False) -> Iterator[None]:
        """Add the block's time to `name`, but for what it spends compiling or in an inner block."""
        compiling, started = self._compile_seconds(may_compile), self._uncounted()
        try:
            yield
        finally:
            compiled = self._compile_seconds(may_compile) - compiling
            self.seconds[name] += max(self._uncounted() - started - compiled, 0.0)
            self.seconds["compile"] += compiled

    def _uncounted(self) -> float:
        return time.perf_counter() - sum(self.seconds.values())

    def _compile_seconds(self, asked: bool) -> float:
        counters = self._context.device.counters() if asked else None
        return counters.compile_seconds if counters else 0.0

    def watch_steps(self, steps: int) -> None:
        """Look at the counters, `steps` steps after `settle`. The loop itself reads nothing in between."""
        if (counters := self._context.device.counters()) is None:
            return
        fallbacks = [name for name in counters.fallbacks if name != "aten::_local_scalar_dense"]
        if fallbacks:
            self._warn("fallback", f"XLA ran {some(fallbacks)} on the host, which stalls every core.")
        elif counters.transfers - self._transfers >= steps > 0:
            self._warn("transfer", "every step reads from the device, as .item() does, and waits for it.")
        elif counters.compiles > _EXPECTED_COMPILES:
            self._warn(
                "compile", f"the device has compiled {counters.compiles} times: the step keeps changing."
            )

    def settle(self) -> None:
        """Count transfers from here on."""
        if counters := self._context.device.counters():
            self._transfers = counters.transfers

    def watch_loader(self, epoch: Epoch) -> None:
        share = waiting_share(epoch)
        is_starved = share > _STARVED_SHARE and epoch.data_seconds > _STARVED_SECONDS
        if self._context.device.is_accelerator and epoch.epoch > 0 and is_starved:
            self._warn("feed", f"{share:.0%} of the epoch went to waiting for data.")

    def _warn(self, topic: str, message: str) -> None:
        if topic not in self._context.warned:
            self._context.warned.add(topic)
            console.warn(f"{message} {_DOCTOR}")


class LossMeter:
    """The mean loss of the logits that it is shown. It works on the host, so XLA compiles nothing for it."""

    def __init__(self, criterion: Criterion, targets: Labels, peers: Peers) -> None:
        self._criterion, self._targets, self._peers = criterion, targets, peers
        self._total, self._count = 0.0, 0

    @torch.no_grad()
    def add(self, rows: np.ndarray, logits: np.ndarray, masks: np.ndarray | None = None) -> None:
        if len(rows):
            targets = self._targets[rows] if masks is None else masks
            losses = self._criterion(torch.from_numpy(logits), torch.from_numpy(targets))
            self._total, self._count = self._total + float(losses.sum()), self._count + len(rows)

    def mean(self) -> float | None:
        """Over all processes."""
        total, count = np.sum(self._peers.gather((self._total, self._count)), axis=0)
        return float(total / count) if count and np.isfinite(total) else None


def waiting_share(epoch: Epoch) -> float:
    return epoch.data_seconds / max(epoch.data_seconds + epoch.step_seconds, 1e-9)


def epoch_line(epoch: Epoch, epochs: int, metric: str) -> str:
    training = max(epoch.data_seconds + epoch.step_seconds, 1e-9)
    left = (training + epoch.valid_seconds) * (epochs - epoch.epoch - 1)
    parts = [
        f"epoch {epoch.epoch + 1}/{epochs}",
        f"loss {epoch.loss:.4f}",
        *([] if epoch.valid_loss is None else [f"valid loss {epoch.valid_loss:.4f}"]),
        *([] if epoch.score is None else [f"{metric} {epoch.score:.4f}"]),
        f"{epoch.images / training:,.0f} images/s",
        f"{waiting_share(epoch):.0%} waiting for data",
        f"{console.duration(left)} left",
    ]
    return "  ".join(parts)
