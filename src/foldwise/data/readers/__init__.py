"""Finding and decoding images: one Reader a format, as files or TFRecords, in a folder, a zip or a bucket."""

from foldwise.data.readers.files import ImageFiles
from foldwise.data.readers.matching import is_image, is_slow_to_read, is_tfrecord
from foldwise.data.readers.pixels import shrink
from foldwise.data.readers.reader import Reader, UnreadableImage
from foldwise.data.readers.source import ImageFolder

__all__ = [
    "ImageFiles",
    "ImageFolder",
    "Reader",
    "UnreadableImage",
    "is_image",
    "is_slow_to_read",
    "is_tfrecord",
    "shrink",
]
