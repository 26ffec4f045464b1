"""Where the images of some rows are."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class ImageFolder:
    root: str
    """A folder, a zip file or an fsspec URL."""
    path: str
    """Under `root`: a folder of images (at any depth) or of TFRecords."""
    ids: np.ndarray
    """The images wanted from it, with or without their extension."""
    table: str
    """The table that asks for them, and `lines` each id's row in it, for messages."""
    lines: np.ndarray
    config_key: str
    """The key that names `path`, such as task.train_images."""
