"""The path from pixels to predictions, for validation, `predict` and the bundle alike."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from foldwise.data.loader import Loader
from foldwise.inference.eval_step import EvalStep
from foldwise.inference.tta import Views


def predict(
    models: Sequence[EvalStep],
    loader: Loader,
    rows: np.ndarray,
    views: Views,
    columns: pd.DataFrame,
    before_batch: Callable[[int], None] = lambda step: None,
) -> np.ndarray:
    """For each of `rows`, the mean over `views` and over `models`, which share one InputSpec.

    Each row is predicted exactly once, whatever the batch size and the core count.
    """
    spec = models[0].spec
    columns = columns.filter([column.name for column in spec.metadata.columns])
    started = []
    for step, crops in enumerate(loader.evaluate(rows, views.crops)):
        before_batch(step)
        table = columns.iloc[crops[0].rows]
        logits = [[x for crop in crops for x in m.start(crop.images, views.flips, table)] for m in models]
        started.append((crops[0].mask, logits))
    # Read only now, so that the device never waits for the host between batches.
    own = [
        np.mean([model.finish(x).mean(0) for model, x in zip(models, logits, strict=True)], axis=0)[mask]
        for mask, logits in started
    ]
    in_order = [share for batch in zip(*models[0].device.peers.gather(own), strict=True) for share in batch]
    return np.concatenate([np.empty((0, len(spec.task.outputs)), np.float32), *in_order])
