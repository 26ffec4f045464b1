"""Run the augmentation on a few images in this process, to show it or to time it."""

import time
from collections import defaultdict
from random import Random

import numpy as np

from foldwise.data.augment.frame import Frame
from foldwise.data.augment.host import HostStep
from foldwise.data.augment.pipeline import Pipeline
from foldwise.data.batch import Images


def samples(shards: Images, pipeline: Pipeline, rows: np.ndarray) -> np.ndarray:
    """What training would see of `rows`: uint8, (rows, size, size, 3). A repeated row gets a new draw."""
    images = pipeline.spec.blank(len(rows))
    for seed, row in enumerate(rows):
        pipeline.augment(shards.image(int(row)), seed, images[seed])
    return images


def host_costs(shards: Images, pipeline: Pipeline, draws: int = 32) -> dict[str, float]:
    """Mean CPU-seconds an image, at its own probability, of each transform that is off the fast path."""
    pipeline.check()  # Keeps the imports out of the timing.
    costs: dict[str, float] = defaultdict(float)
    for seed, row in enumerate(np.resize(np.flatnonzero(shards.usable), draws)):
        frame, random = Frame.of(shards.image(int(row))), Random(seed)
        for step in pipeline.steps:
            if isinstance(step, HostStep):
                frame, start = Frame.of(frame.render()), time.process_time()
                frame = step(frame, random)
                costs[step.spec.name] += (time.process_time() - start) / draws
            else:
                frame = step(frame, random)
    return dict(costs)
