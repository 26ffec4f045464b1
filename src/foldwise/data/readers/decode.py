"""From a file's bytes to 8-bit RGB, by what the bytes are and never by the file's name."""

import numpy as np

from foldwise.config.images import ImageOptions
from foldwise.data.readers.dicom import decode_dicom, is_dicom
from foldwise.data.readers.errors import UnreadableImage
from foldwise.data.readers.photo import decode_photo


def decode(data: bytes, size: int, options: ImageOptions) -> np.ndarray:
    """uint8 (height, width, 3), upright, with the shorter side shrunk to at most `size`."""
    if not data:
        raise UnreadableImage("the file is empty")
    return (decode_dicom if is_dicom(data) else decode_photo)(data, size, options)
