"""Stand-ins for a ShardSet, and Loaders over them. Workers import this module to unpickle them."""

import os
import signal
import sys
import time
from dataclasses import replace

import cv2
import numpy as np

from foldwise.config.images import AugmentConfig, ImageOptions, LoaderConfig
from foldwise.config.input import InputSpec
from foldwise.data.augment import Pipeline
from foldwise.data.augment.frame import Frame
from foldwise.data.loader import Loader

CASSAVA = [
    {"name": "RandomResizedCrop", "args": {"scale": [0.08, 1.0]}},
    "Transpose",
    "HorizontalFlip",
    "VerticalFlip",
    "ShiftScaleRotate",
    "HueSaturationValue",
    "RandomBrightnessContrast",
    {"name": "CoarseDropout", "args": {"num_holes_range": [1, 8]}},
]


def pipeline_of(transforms=CASSAVA, size=24, images=None, **spec):
    """`spec` changes fields of the InputSpec, which is square, and `images` holds keys of task.images."""
    square = InputSpec(size, size, size, ImageOptions(**images or {}))
    return Pipeline(AugmentConfig(transforms=transforms), replace(square, **spec))


def loader_of(images, pipeline, batch=8, workers=0, effects_on_device=False, **options):
    settings = LoaderConfig(workers=workers)
    return Loader(images, pipeline, batch, settings, effects_on_device=effects_on_device, **options)


def render_crop(image, crop, size):
    return Frame.of(image).fitted(crop, size, size).render()


def picture(seed=0, width=80, height=60):
    """Smooth, colourful and without symmetry. Read-only, as a shard is."""
    coarse = np.random.default_rng(seed).integers(0, 256, (6, 8, 3), dtype=np.uint8)
    image = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    image.flags.writeable = False
    return image


class Pictures:
    """A different picture, of its own shape, for every row. Reading row 13 sets off `fault`."""

    usable = np.ones(100, bool)

    def __init__(self, fault=None):
        self.fault = fault

    def image(self, row):
        if row == 13 and self.fault:
            getattr(self, self.fault)()
        return picture(row, 30 + row % 17, 30 + row % 11)

    def raises(self):
        raise OSError("the disk is on fire")

    def is_killed(self):
        os.kill(os.getpid(), signal.SIGKILL)

    def exits(self):
        os._exit(3)

    def hangs(self):
        print("hanging", file=sys.stderr, flush=True)
        time.sleep(600)

    def lists_heavy_imports(self):
        raise RuntimeError(f"heavy: {sorted({'torch', 'pandas', 'sklearn'} & sys.modules.keys())}")


class DeepPictures(Pictures):
    """The same pictures in 16 bits, with their colours repeated to fill `channels`."""

    def __init__(self, channels):
        self.channels = channels

    def image(self, row):
        return picture(row, 40, 30)[..., np.arange(self.channels) % 3].astype(np.uint16, order="C") * 257
