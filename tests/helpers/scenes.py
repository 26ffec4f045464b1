"""Pictures with detail at every scale, as photos have, and edits that leave them copies."""

import cv2
import numpy as np


def scene(seed, side=120, layout=None):
    """Two of one `layout` look alike from afar, and differ in their grain."""
    own, shared = np.random.default_rng(seed), np.random.default_rng([1, seed if layout is None else layout])
    layers = [(4, 40, shared), (8, 25, shared), (20, 14, own), (45, 12, own)]
    total = sum(
        strength * cv2.resize(random.normal(size=(cells, cells)), (side, side), interpolation=cv2.INTER_CUBIC)
        for cells, strength, random in layers
    )
    return np.dstack([128 + total] * 3).clip(0, 255).astype(np.uint8)


def jpeg(image, quality=50):
    return cv2.imdecode(cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1], cv2.IMREAD_COLOR)


def cropped(image):
    height, width = image.shape[:2]
    return cv2.resize(image[height // 20 : -height // 6, width // 8 : -width // 10], (width, height))
