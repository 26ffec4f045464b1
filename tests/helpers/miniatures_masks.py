"""The mask competitions' layouts in miniature: bright boxes on noise, with runs written the slow way."""

from itertools import groupby

import cv2
import numpy as np
import pandas as pd
import tifffile
from miniatures_inputs import OVERLAY

from foldwise.config import load_config

ORGANS = ["large_bowel", "small_bowel", "stomach"]


def runs_of(mask, order):
    numbers, start = [], 1
    for is_set, run in groupby((mask.T if order == "columns" else mask).ravel().tolist()):
        length = len(list(run))
        numbers += [start, length] * bool(is_set)
        start += length
    return " ".join(map(str, numbers))


def pixels_of(text, shape, order):
    flat, numbers = np.zeros(shape[0] * shape[1], bool), list(map(int, text.split()))
    for start, length in zip(numbers[::2], numbers[1::2], strict=True):
        assert start + length - 1 <= len(flat)
        flat[start - 1 : start - 1 + length] = True
    return flat.reshape(shape, order="F" if order == "columns" else "C")


def drawn(seed, shape, classes=1):
    """A grey image and its (classes, height, width) masks. About a third of them are empty."""
    random = np.random.default_rng(seed)
    image, masks = random.integers(0, 60, shape).astype(np.uint8), np.zeros((classes, *shape), bool)
    for number, mask in enumerate(masks):
        if (seed + number) % 3:
            (top, left), (height, width) = random.integers(np.array(shape) // 2), np.array(shape) // [3, 2]
            mask[top : top + height, left : left + width] = True
            image[mask] = 250 - 50 * number
    return image, masks


def _save(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".tiff":
        tifffile.imwrite(path, np.dstack([image] * 3), tile=(64, 64), compression="zlib")
    else:
        cv2.imwrite(str(path), image)


def _tables(root, train, sample):
    for name, (columns, *rows) in {"train": train, "sample_submission": sample}.items():
        pd.DataFrame(rows, columns=columns).to_csv(root / f"{name}.csv", index=False)


def salt(root, count=12, shape=(21, 21)):
    train, sample = [["id", "rle_mask"]], [["id", "rle_mask"]]
    for number in range(count + 4):
        (image, (mask,)), id_ = drawn(number, shape), f"{number:03}abc"
        _save(root / ("train" if number < count else "test") / f"images/{id_}.png", image)
        if number < count:
            _save(root / f"train/masks/{id_}.png", mask * np.uint8(255))
        (train if number < count else sample).append(
            [id_, runs_of(mask, "columns") if number < count else "1 1"]
        )
    _tables(root, train, sample)


def _slices(root, classes, names):
    train, sample = [["id", "class", "segmentation"]], [["id", "class", "predicted"]]
    for case in range(5):
        for depth in range(3):
            image, masks = drawn(3 * case + depth, (20 + case, 17), len(classes))
            id_, file = names(f"case{case + 1}", f"slice_{depth + 1:04}")
            _save(root / ("train" if case < 4 else "test") / file, image * np.uint16(9))
            for name, mask in zip(classes, masks, strict=True):
                (train if case < 4 else sample).append(
                    [id_, name, runs_of(mask, "rows") if case < 4 else "1 1"]
                )
    _tables(root, train, sample)


def hippocampus(root):
    _slices(root, ["anterior", "posterior"], lambda case, name: (f"{case}_{name}", f"{case}/{name}.png"))


def uw_madison(root):
    def names(case, name):
        return f"{case}_day0_{name}", f"{case}/{case}_day0/scans/{name}_17_20_1.50_1.50.png"

    _slices(root, ORGANS, names)


def severstal(root):
    """The third class never occurs, and some images have no row."""
    train, sample = [["ImageId", "ClassId", "EncodedPixels"]], [["ImageId_ClassId", "EncodedPixels"]]
    for number in range(13):
        (image, (mask,)), id_ = drawn(number, (16, 100)), f"{number:03}f.jpg"
        _save(root / ("train_images" if number < 10 else "test_images") / id_, image)
        train += [[id_, [1, 2, 4][number // 2 % 3], runs_of(mask, "columns")]] * bool(
            number < 10 and mask.any()
        )
        sample += [[f"{id_}_{kind}", "1 1"] for kind in range(1, 5) if number >= 10]
    _tables(root, train, sample)


def hubmap(root):
    train, sample = [["id", "encoding"]], [["id", "predicted"]]
    for number, shape in enumerate([(150, 203), (260, 140), (90, 170), (200, 200), (161, 235), (70, 60)]):
        (image, (mask,)), id_ = drawn(number, shape), f"slide{number}"
        _save(root / ("train" if number < 4 else "test") / f"{id_}.tiff", image)
        (train if number < 4 else sample).append([id_, runs_of(mask, "columns") if number < 4 else ""])
    _tables(root, train, sample)


def pixelwise(num_classes):
    """A plug-in that learns from a few steps that the boxes are bright."""
    from torch import nn

    return nn.Conv2d(3, num_classes, 3, padding=1)


WRITERS = {
    "salt": salt,
    "salt-small": salt,
    "hippocampus": hippocampus,
    "uw-madison": uw_madison,
    "severstal": severstal,
    "hubmap": hubmap,
}


def miniature(name, folder, *overrides, **sizes):
    """The shipped config, made small, on its miniature under `folder`."""
    if not (root := folder / "competition").exists():
        root.mkdir()
        WRITERS[name](root, **sizes)
    paths = [f"task.root={root}", f"paths.data={folder}/data", f"paths.submissions={folder}/submissions"]
    return load_config(name, [*OVERLAY, *paths, *overrides])
