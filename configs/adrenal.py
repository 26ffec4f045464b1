"""The pixels hook of adrenal.yaml."""

from pathlib import Path

import numpy as np
from scipy import ndimage


def thickness(row: dict[str, str], paths: list[Path]) -> np.ndarray:
    """Each voxel's depth below the gland's surface, in 32nds of a voxel. A mass is a thick place."""
    gland = np.load(paths[0])["volume"] > 0
    depth = np.zeros(gland.shape, np.uint8)
    for box in ndimage.find_objects(gland.view(np.uint8)):
        inside = ndimage.distance_transform_edt(np.pad(gland[box], 1))[1:-1, 1:-1, 1:-1]
        depth[box] = np.minimum(32 * inside, 255)
    spare = len(depth) // 6  # Glands are flattest along the first axis.
    return depth[spare : len(depth) - spare]
