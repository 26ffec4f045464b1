"""A fit's curves, sent to TensorBoard, Weights & Biases or a plug-in as each epoch is saved."""

import inspect
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from foldwise.artifacts.runs import Epoch, Fit, RunFolder, RunRecord
from foldwise.config.section import Spec
from foldwise.core import console, plugins
from foldwise.core.errors import InputError, brief
from foldwise.core.files import write_text

_KEY = "train.loggers"


@dataclass(frozen=True)
class Curve:
    """What a logger is made for: `factory(curve, **args)`."""

    run: str
    fit: str
    folder: Path
    """The run's."""
    id: str
    """The same after a resume, and another when the fit starts afresh."""
    config: dict[str, Any]


class Logger(Protocol):
    def log(self, epoch: int, values: dict[str, float]) -> None:
        """Epochs count from 1. After a resume the earlier ones come again, so that none can be lost."""

    def close(self) -> None: ...


class TensorBoard:
    def __init__(self, curve: Curve) -> None:
        from torch.utils.tensorboard import SummaryWriter

        shutil.rmtree(folder := curve.folder / "tensorboard" / curve.fit, ignore_errors=True)
        self._writer = SummaryWriter(str(folder))

    def log(self, epoch: int, values: dict[str, float]) -> None:
        for name, value in values.items():
            self._writer.add_scalar(name, value, epoch)
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()


class WeightsAndBiases:
    def __init__(self, curve: Curve, **args: Any) -> None:
        import wandb

        own: dict[str, Any] = {"name": f"{curve.run}/{curve.fit}", "group": curve.run, "id": curve.id}
        # reinit: the worker goes on to other fits, and a plug-in may have a run of its own.
        own |= {"config": curve.config, "dir": curve.folder, "resume": "allow", "reinit": "create_new"}
        self._run = wandb.init(**own | args)

    def log(self, epoch: int, values: dict[str, float]) -> None:
        if epoch >= self._run.step:
            self._run.log(values, step=epoch, commit=True)

    def close(self) -> None:
        self._run.finish()


_BUILT_IN: dict[str, plugins.Factory] = {"tensorboard": TensorBoard, "wandb": WeightsAndBiases}


def check_loggers(specs: Sequence[Spec]) -> None:
    """Raise InputError for one that is unknown, is not installed, or has no such arguments."""
    for spec in specs:
        factory: plugins.Factory = partial(plugins.resolve(spec.name, _BUILT_IN, _KEY), None)
        if spec.name in _BUILT_IN:
            library = plugins.import_extra(spec.name, spec.name, _KEY)
            factory = library.init if spec.name == "wandb" else factory
        try:
            inspect.signature(factory).bind(**spec.args)
        except TypeError as error:
            raise InputError(f"{_KEY}: {spec.name} {error}.", "Correct its args.") from error


class Loggers:
    """One that fails is dropped with a warning: the curves are in result.json too, and training goes on."""

    def __init__(
        self, specs: Sequence[Spec], run: RunFolder, fit: Fit, metric: str, *, resumed: bool
    ) -> None:
        self._open: dict[int, Logger] = {}
        self._specs, self._metric, self._logged = specs, metric, 0
        if not specs:
            return
        kept = run.fit(fit).path / "curve-id"
        if not (resumed and kept.is_file()):
            write_text(kept, uuid.uuid4().hex[:16])
        curve = Curve(run.name, fit.name, run.path, kept.read_text(), RunRecord.load(run.record).config)
        for place, spec in enumerate(specs):
            with self._guarded(place):
                self._open[place] = plugins.resolve(spec.name, _BUILT_IN, _KEY)(curve, **spec.args)

    def catch_up(self, history: Sequence[Epoch]) -> None:
        for epoch in history[self._logged :]:
            named: dict[str, float | None] = {"train/loss": epoch.loss, "train/lr": epoch.lr}
            named |= {"valid/loss": epoch.valid_loss, f"valid/{self._metric}": epoch.score}
            for place, logger in list(self._open.items()):
                with self._guarded(place):
                    logger.log(epoch.epoch + 1, {k: value for k, value in named.items() if value is not None})
            self._logged += 1

    def close(self) -> None:
        for place, logger in list(self._open.items()):
            with self._guarded(place):
                logger.close()

    @contextmanager
    def _guarded(self, place: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._open.pop(place, None)
            console.warn(f"{_KEY}: {self._specs[place].name} failed ({brief(error)}). Training goes on.")
