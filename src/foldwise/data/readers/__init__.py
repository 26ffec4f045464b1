"""Finding and decoding images: one Reader a format, as files or TFRecords, in a folder, a zip or a bucket."""

from foldwise.data.readers.files import ImageFiles, ImageFolder
from foldwise.data.readers.matching import composed, is_image, is_tfrecord
from foldwise.data.readers.pixels import shrink
from foldwise.data.readers.reader import UnreadableImage

__all__ = ["ImageFiles", "ImageFolder", "UnreadableImage", "composed", "is_image", "is_tfrecord", "shrink"]
