"""Finished models over loose images, for `foldwise.load` and `predict --images`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from torch import nn

from foldwise.artifacts.task import Task
from foldwise.config.task import Remap
from foldwise.config.training import PredictConfig
from foldwise.core import top_k
from foldwise.core.errors import FoldwiseError, InputError, some
from foldwise.core.top_k import Values
from foldwise.device.base import Device
from foldwise.inference.embeddings import Features
from foldwise.inference.files import DecodedFiles
from foldwise.inference.loose import Intake, LooseImages, TableSource
from foldwise.inference.predict import EvalStep, predict
from foldwise.inference.tta import Views
from foldwise.runtime.context import WorkerContext
from foldwise.targets import target_for

_BATCH = 32


@dataclass(frozen=True)
class Member:
    """One run's models, and its TTA."""

    steps: list[EvalStep]
    views: Views

    @classmethod
    def load(cls, checkpoints: Sequence[Path], options: PredictConfig, device: Device) -> Self:
        return cls([EvalStep.load(path, device) for path in checkpoints], Views.of(options))


class _EmbedStep(EvalStep):
    @classmethod
    def of(cls, step: EvalStep) -> Self:
        # Features are a row of numbers, also where the predictions are masks.
        spec = step.spec.model_copy(update={"task": step.spec.task.model_copy(update={"masks": None})})
        return cls(step.network if spec.head.embeds else Features(step.network), spec, step.device)

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        return logits


class Predictor:
    """A run's or a bundle's models. `images` are paths, (height, width, channels) arrays, or a folder."""

    def __init__(
        self,
        members: Sequence[Member],
        task: Task,
        remap: Remap,
        blend: Callable[[list[Values], pd.DataFrame], Values] | None = None,
        blend_columns: Sequence[str] = (),
    ) -> None:
        """`task` is the run's or the bundle's. A checkpoint's may have been stored under another top_k."""
        self._members, self._blend = members, blend
        self._steps = [step for member in members for step in member.steps]
        spec, columns = self._steps[0].spec, (c.name for s in self._steps for c in s.spec.metadata.columns)
        self._task = task
        needed = [*dict.fromkeys([*columns, *blend_columns])]
        self._intake = Intake(spec.input.options, spec.task.id, needed, remap)

    def __repr__(self) -> str:
        return f"<foldwise: {len(self._steps)} models that predict {some(self._task.outputs)}>"

    @property
    def models(self) -> list[nn.Module]:
        """The torch modules. They take normalised batches, channels first, and give logits."""
        return [step.network for step in self._steps]

    def predict(self, images: Any, table: TableSource = None) -> pd.DataFrame | list[np.ndarray]:
        """A row for each image in the order given, indexed by its path, and a column for each output.

        Under task.top_k, the columns are instead class_1, value_1, class_2 and so on.
        For masks, each image gets a (height, width, classes) array of probabilities, at its own size.
        `table` holds the columns that model.metadata or a stacker needs. A stacker compares each image with
        the others of its group in this call, so give a group whole.
        """
        with self._intake.gathered(images, table) as loose:
            return target_for(self._task).returned(self._predictions(loose))

    def embed(self, images: Any, table: TableSource = None) -> np.ndarray:
        """(images, features): what each model's classifier sees of the plain view, side by side.

        Two models' features do not mean the same, so they are never averaged.
        """
        members = [Member([_EmbedStep.of(s)], Views()) for s in self._steps]
        with replace(self._intake, metadata=()).gathered(images, table) as loose:
            if not loose.names:
                raise InputError("There are no images to embed.", "Give at least one.")
            return np.hstack(_outputs(members, loose))

    def _predictions(
        self, images: LooseImages, on_batch: Callable[[int], None] = lambda done: None
    ) -> pd.DataFrame:
        target = target_for(self._task)
        values = target.repeated(np.zeros(len(self._task.outputs), np.float32), 0)
        if images.names:
            parts = _outputs(self._members, images, on_batch, self._task.top_k)
            values = self._blend(parts, images.folder.columns) if self._blend else parts[0]
        only_arrays = len(images.arrays) == len(images.names)
        frame = target.frame(values)
        return frame if only_arrays else frame.set_axis(pd.Index(images.names, name="file"))


def predict_images(
    context: WorkerContext,
    checkpoints: Sequence[Path],
    task: Task,
    options: PredictConfig,
    images: LooseImages,
) -> pd.DataFrame:
    """In a worker."""

    def beat(done: int) -> None:
        slow, total = done < 2 * _BATCH, len(images.names)
        context.heartbeat.beat("predicting", slow=slow, done=done, total=total, title="Predicting")

    device = context.device
    context.heartbeat.beat("loading the checkpoints", slow=True)
    return Predictor([Member.load(checkpoints, options, device)], task, {})._predictions(images, beat)


def _outputs(
    members: Sequence[Member],
    images: LooseImages,
    on_batch: Callable[[int], None] = lambda done: None,
    kept: int = 0,
) -> list[Values]:
    """Each member's mean over its models and views. Only two batches of images are in memory at a time."""
    every, specs = range(len(images.names)), [member.steps[0].spec.input for member in members]
    parts: list[list[np.ndarray]] = [[] for _ in members]

    def beat(done: int, step: int) -> None:  # One slide may take thousands of steps.
        on_batch(done)

    with DecodedFiles([images.folder], specs, images.arrays) as files:
        loaders = {spec: files.loader(spec, _BATCH) for spec in set(specs)}
        step = min(spec.rows_at_once(_BATCH) for spec in specs)
        files.start(every[:step])
        for start in every[::step]:
            on_batch(start)
            files.start(every[start + step :][:step])
            files.wait(rows := every[start:][:step])
            if failed := [row for row in rows if row in files.unreadable]:
                raise images.unreadable(failed[0], files.unreadable[failed[0]])
            for member, spec, done in zip(members, specs, parts, strict=True):
                asked = np.array(rows), member.views, images.folder.columns, partial(beat, start)
                done.append(predict(member.steps, loaders[spec], *asked, kept=kept))
    outputs = [top_k.stacked(done) for done in parts]
    if len(broken := np.flatnonzero(~np.all([top_k.finite_rows(one) for one in outputs], axis=0))):
        raise FoldwiseError(
            f"The models give NaN for {some(images.names[row] for row in broken.tolist())}.",
            "Try device.precision=fp32.",
        )
    return outputs
