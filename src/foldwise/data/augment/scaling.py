"""From stored values to a batch's, and the statistics that standardise them."""

import numpy as np

from foldwise.config.input import InputSpec
from foldwise.data.batch import Images

_MOST_MEASURED = 256


def scaled(image: np.ndarray, spec: InputSpec) -> np.ndarray:
    """`image` in the batch's type. Floats have white at 1, unless they are standardised or have no white."""
    if spec.dtype is np.uint8:
        return image
    values, scale = image.astype(np.float32), spec.scale
    if scale == "image":
        # Each series by itself: an MR study's sequences have nothing like the same range.
        series = values.reshape(max(len(spec.options.series), 1), -1, spec.channels)
        mean, std = _moments(series)
        series -= mean[:, None]
        series /= std[:, None]
    elif isinstance(scale, tuple):
        values -= scale[0]
        values /= scale[1] - scale[0]
        values.clip(0, 1, out=values)
    elif image.dtype.kind != "f":
        values /= np.iinfo(image.dtype).max
    return values


def statistics(images: Images, rows: np.ndarray, spec: InputSpec) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's mean and deviation, as a batch holds it, over an even sample of `rows`."""
    white = 255 if spec.dtype is np.uint8 else 1
    means, variances = [], []
    for row in rows[:: -(-len(rows) // _MOST_MEASURED)]:
        values = scaled(images.image(int(row)), spec).reshape(-1, spec.channels) / np.float64(white)
        means.append(values.mean(0))
        variances.append(values.var(0))
    std = np.sqrt(np.mean(variances, 0) + np.var(means, 0))
    return np.mean(means, 0), np.where(std > 0, std, 1)


def _moments(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For (series, pixels, channels). A channel of one value has a deviation of 1."""
    planes = np.ascontiguousarray(series.transpose(0, 2, 1))  # NumPy sums the last axis ten times as fast.
    mean, std = planes.mean(2, np.float64), planes.std(2, np.float64)
    return mean.astype(np.float32), np.where(std > 0, std, 1).astype(np.float32)
