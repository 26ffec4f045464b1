"""Finding and decoding images: one Reader a format, in a folder, a container, a zip or a bucket."""

from foldwise.data.readers.files import ImageFiles
from foldwise.data.readers.matching import composed, is_image, is_tfrecord
from foldwise.data.readers.pixels import as_picture, shrink
from foldwise.data.readers.source import ImageFolder
from foldwise.data.readers.values import UnreadableImage

__all__ = [
    "ImageFiles",
    "ImageFolder",
    "UnreadableImage",
    "as_picture",
    "composed",
    "is_image",
    "is_tfrecord",
    "shrink",
]
