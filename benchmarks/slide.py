"""The memory that it takes to predict a mask for a slide of 30,000 x 30,000 pixels, and to encode it.

The network is one convolution, so that the figure is that of reading, stitching and encoding. A real U-Net
would take a CPU hours, so it gets a strip as wide as the slide: only a band is in memory at a time.
"""

import zlib
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pandas as pd

import foldwise
from benchmarks import children
from benchmarks.harness import Bench, Result
from foldwise.core.masks import Mask

_TILE = 512
_TRAINING_SIDE = 1024


def network(num_classes: int) -> Any:
    from torch import nn

    return nn.Conv2d(3, num_classes, 1)


def measure(bench: Bench) -> list[Result]:
    side = 2000 if bench.quick else 30_000
    root = _competition(bench.scratch / "slides", side)
    truth, results = _truth(side), []
    for downscale, verb in ((4, "run"), (1, "predict --images")):
        call = partial(foldwise.run, "hubmap", *(keys := _keys(root, downscale)), fold=0)
        if verb != "run":
            children.run(
                [partial(foldwise.train, "hubmap", *keys, "task.sample_submission=small.csv", fold=0)]
            )
            call = partial(foldwise.predict, "hubmap", *keys, images=root / "test")
        (written,), seconds, peak = children.run([call], watch_memory=True)
        text = pd.read_csv(written.get("submission") or written["path"]).iloc[0, 1]
        area = Mask.parse(text, (side, side), "columns").area
        what = f"peak private memory of `{verb}` on a slide of {side:,} px a side, read at 1/{downscale}"
        detail = (
            f"{seconds:.0f} s; {area / truth:.2f} times the true area, in {text.count(' ') // 2 + 1:,} runs"
        )
        results.append(Result(what, "", peak / 1e9, "GB", at_most=4, detail=detail))
    return [*results, _with_a_unet(root, side)]


def _with_a_unet(root: Path, side: int) -> Result:
    keys = [
        *_keys(root, 1),
        "name=unet",
        "model={name: resnet34, decoder: unet}",
        "train={epochs: 1, lr: 0.001}",
    ]
    children.run([partial(foldwise.train, "hubmap", *keys, "task.sample_submission=small.csv", fold=0)])
    call = partial(foldwise.predict, "hubmap", *keys, images=root / "strip")
    _, seconds, peak = children.run([call], watch_memory=True)
    what = f"the same with a U-Net on resnet34, on a strip of {_TILE} x {side:,} px"
    return Result(what, "", peak / 1e9, "GB", at_most=4, detail=f"{seconds:.0f} s")


def _keys(root: Path, downscale: int) -> list[str]:
    return [
        f"name=at{downscale}",
        f"task={{root: {root}, test_images: ., images: {{downscale: {downscale}}}}}",
        f"paths={{data: {root.parent}/data, submissions: {root.parent}/submissions}}",
        "model={name: 'benchmarks.slide:network', decoder: null, pretrained: false}",
        f"train={{epochs: {8 * downscale}, batch_size: 8, lr: 0.2}}",
        *("folds.count=2", "predict.tta=none", "augment.transforms=[]", "device={kind: cpu, compile: false}"),
    ]


def _disc() -> np.ndarray:
    return cv2.circle(np.zeros((_TILE, _TILE), np.uint8), (256, 256), 120, 1, -1) > 0


def _truth(side: int) -> int:
    times = np.bincount(np.arange(side) % _TILE)
    return int(times @ _disc() @ times)


def _competition(root: Path, side: int) -> Path:
    """A bright disc on noise in every tile."""
    import tifffile

    tile = np.random.default_rng(0).integers(0, 4, (_TILE, _TILE, 3), np.uint8) * 16
    tile[_disc()] += 180
    packed = zlib.compress(tile.tobytes())
    slides = {f"train/{name}": (_TRAINING_SIDE,) * 2 for name in "abcd"}
    for name, (height, width) in (slides | {"test/huge": (side, side), "strip/a": (_TILE, side)}).items():
        (path := root / f"{name}.tiff").parent.mkdir(parents=True, exist_ok=True)
        tiles, shape = iter([packed] * -(-height // _TILE) * -(-width // _TILE)), (height, width, 3)
        tifffile.imwrite(path, tiles, shape=shape, dtype="u1", tile=(_TILE, _TILE), compression="zlib")
    runs = Mask.of(np.tile(_disc(), (_TRAINING_SIDE // _TILE,) * 2), "columns").text()
    pd.DataFrame({"id": list("abcd"), "encoding": runs}).to_csv(root / "train.csv", index=False)
    for table, name in {"sample_submission": "test/huge", "small": "train/a"}.items():
        pd.DataFrame({"id": [name], "predicted": ""}).to_csv(root / f"{table}.csv", index=False)
    return root
