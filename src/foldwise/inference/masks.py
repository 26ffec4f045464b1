"""The path from pixels to predictions, where they are masks: a batch is read at once, and compressed."""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import numpy as np
from scipy.special import expit

from foldwise.config.input import InputSpec
from foldwise.core.probabilities import Probabilities
from foldwise.data.augment.masks import MaskedImages, planes_of
from foldwise.data.batch import steps_per_epoch
from foldwise.inference import tta
from foldwise.inference.windows import Whole, Windows

Piece = tuple[int, Whole | Windows, np.ndarray]
"""A row, where its answers go, and one of its inputs."""


def predict_masks(
    models: Sequence[Any],
    images: Any,
    batch_size: int,
    rows: np.ndarray,
    flips: Sequence[int],
    before_batch: Callable[[int], None],
    observe: Callable[..., None] | None = None,
) -> np.ndarray:
    """(rows, classes) of Probabilities. `models` are EvalSteps, and `images` also know their `own_size`."""
    spec, peers = models[0].spec.input, models[0].device.peers
    own = np.array([row for row in rows[peers.rank :: peers.count] if all(images.own_size(row))], np.int64)
    count = len(own)
    if spec.resize == "tile":
        count = sum(len(Windows(images.image(row), images.own_size(row), spec).boxes) for row in own)
    pieces, done = _pieces(images, own, spec), {}

    def start() -> tuple[list[Piece], list[Any]]:
        taken, batch = list(islice(pieces, batch_size)), spec.blank(batch_size)
        for place, (_, _, pixels) in enumerate(taken):
            batch[place] = pixels
        return taken, [model.start(batch, flips, None) for model in models]

    def finish(taken: list[Piece], started: list[Any]) -> None:
        total: Any = 0
        for model, tensors in zip(models, started, strict=True):
            logits = model.logits(tensors)[:, : len(taken)]
            if observe and taken and spec.resize != "tile":
                observe(np.array([row for row, *_ in taken]), logits[0], _targets(images, taken))
            for flip, view in zip(flips, logits, strict=True):
                total = total + tta.turned_back(expit(view), flip)
        for (row, canvas, _), values in zip(taken, total / np.float32(len(models) * len(flips)), strict=True):
            canvas.add(np.moveaxis(values, 0, 2))
            if maps := canvas.result():
                done[row] = maps

    waiting = None
    # Every process takes as many steps, and the device works on one batch while the last is stitched.
    for step in range(steps_per_epoch(max(peers.gather(count)), batch_size)):
        before_batch(step)
        earlier, waiting = waiting, start()
        if earlier:
            finish(*earlier)
    if waiting:
        finish(*waiting)
    found = {row: maps for share in peers.gather(done) for row, maps in share.items()}
    nothing = [Probabilities()] * len(models[0].spec.head.names)
    return np.array([found.get(row, nothing) for row in rows], object).reshape(len(rows), len(nothing))


def _pieces(images: Any, rows: np.ndarray, spec: InputSpec) -> Iterator[Piece]:
    for row in rows.tolist():
        canvas = (Windows if spec.resize == "tile" else Whole)(images.image(row), images.own_size(row), spec)
        yield from ((row, canvas, pixels) for pixels in canvas.inputs())


def _targets(images: MaskedImages, taken: list[Piece]) -> np.ndarray:
    """As training would get them with no augmentation."""
    targets = []
    for row, canvas, _ in taken:
        assert isinstance(canvas, Whole)
        stored = canvas.frame.pixels.shape[0], canvas.frame.pixels.shape[1]
        planes = planes_of(images.masks[row], stored, (0, 0, *stored))
        targets.append(np.moveaxis(canvas.frame._replace(pixels=planes).render(), 2, 0))
    return np.stack(targets)
