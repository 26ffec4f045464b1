"""Writers of series, slides and arrays."""

import cv2
import numpy as np
from pictures import dicom

AXIAL = [1, 0, 0, 0, 1, 0]


def write_series(folder, slices, depths=None, names=None, orientation=AXIAL, series="1.2.3", **tags):
    """A DICOM file for each slice. By default their names and numbers say nothing true about their order."""
    folder.mkdir(parents=True, exist_ok=True)
    numbers = np.random.default_rng(len(slices)).permutation(len(slices)) + 1
    normal = np.cross(orientation[:3], orientation[3:])
    for place, pixels in enumerate(slices):
        position = np.round(normal * (place if depths is None else depths[place]), 4).tolist()
        where = {"ImagePositionPatient": position, "ImageOrientationPatient": orientation}
        own = where | {"SeriesInstanceUID": series, "InstanceNumber": int(numbers[place])} | tags
        name = names[place] if names else f"Image-{numbers[place]}.dcm"
        (folder / name).write_bytes(dicom(pixels, **{tag: value for tag, value in own.items() if value}))


def write_slide(path, image, factors=(1, 4, 16), **options):
    """A tiled pyramid, a page for each level."""
    import tifffile

    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"tile": (32, 32), "compression": "zlib", "photometric": "rgb", "metadata": None} | options
    with tifffile.TiffWriter(path) as file:
        for factor in factors:
            level = cv2.resize(image, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
            file.write(level, subfiletype=int(factor > 1), **options)


def write_png(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), pixels)
