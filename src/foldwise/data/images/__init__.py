"""Finding and decoding images: any common format, DICOM or TFRecords; in a folder, a zip or a bucket."""

from foldwise.data.images.errors import UnreadableImage
from foldwise.data.images.files import ImageFiles
from foldwise.data.images.matching import is_image, is_tfrecord
from foldwise.data.images.pixels import shrink
from foldwise.data.images.tags import dicom_tag

__all__ = ["ImageFiles", "UnreadableImage", "dicom_tag", "is_image", "is_tfrecord", "shrink"]
