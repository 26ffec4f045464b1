"""Made-up images in the containers that competitions use."""

import io
import struct

import cv2
import google_crc32c
import numpy as np
from PIL import Image

from foldwise.config.images import ImageOptions
from foldwise.data.readers import ImageFiles, ImageFolder
from foldwise.data.readers.reader import reader_for


def picture(seed=0, height=48, width=64):
    """Smooth enough to survive JPEG, and unlike that of any other seed."""
    coarse = np.random.default_rng(seed).integers(30, 226, (height // 8, width // 8, 3), dtype=np.uint8)
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)


def encoded(image, format="PNG", **options):
    buffer = io.BytesIO()
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(buffer, format, **options)
    return buffer.getvalue()


def error(image, expected):
    assert image.shape == expected.shape
    return np.abs(image.astype(float) - expected).mean()


def write_files(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return folder


def image_folder(root, ids, path=""):
    ids = np.array(list(ids), dtype=object)
    return ImageFolder(str(root), path, ids, "train.csv", np.arange(len(ids)) + 2, "task.train_images")


def image_files(root, ids, path="", **options):
    return ImageFiles([image_folder(root, ids, path)], ImageOptions(**options))


def dicom(pixels, photometric="MONOCHROME2", bits=None, compression=None, **tags):
    from pydicom import Dataset, uid

    dataset = Dataset()
    dataset.SOPClassUID = uid.CTImageStorage
    dataset.set_pixel_data(pixels, photometric, bits or pixels.itemsize * 8)
    dataset.update(tags)
    if compression:
        dataset.compress(getattr(uid, compression))
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


def tfrecord(examples, checksums=True):
    def checksum(data):
        crc = google_crc32c.value(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32 * checksums)

    def varint(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)

    def field(number, data):
        return varint(number << 3 | 2) + varint(len(data)) + data

    def feature(value):
        if isinstance(value, float):
            return field(2, field(1, struct.pack("<f", value)))
        return field(3, field(1, varint(value))) if isinstance(value, int) else field(1, field(1, value))

    def record(example):
        entries = (
            field(1, field(1, key.encode()) + field(2, feature(value))) for key, value in example.items()
        )
        data = field(1, b"".join(entries))
        length = struct.pack("<Q", len(data))
        return length + checksum(length) + data + checksum(data)

    return b"".join(map(record, examples))


def decode(data, size, options):
    return reader_for(data).read(data, size, options)
