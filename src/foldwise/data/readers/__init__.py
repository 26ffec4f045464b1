"""Finding and decoding images: any common format, DICOM or TFRecords; in a folder, a zip or a bucket."""

from foldwise.data.readers.errors import UnreadableImage
from foldwise.data.readers.files import ImageFiles
from foldwise.data.readers.matching import is_image, is_tfrecord
from foldwise.data.readers.pixels import shrink
from foldwise.data.readers.tags import dicom_tag

__all__ = ["ImageFiles", "UnreadableImage", "dicom_tag", "is_image", "is_tfrecord", "shrink"]
