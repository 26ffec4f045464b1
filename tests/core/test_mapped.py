"""A slide that is too large to hold."""

import mmap

import numpy as np
import psutil
import pytest
import tifffile

from foldwise.config.images import ImageOptions
from foldwise.config.input import InputSpec
from foldwise.data.readers.tiff import downscaled_slide, open_slide
from foldwise.inference.windows import Windows


@pytest.mark.skipif(not psutil.LINUX, reason="it reads the process's memory maps")
def test_a_large_slide_is_mapped_and_only_a_band_of_it_stays_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("foldwise.core.mapped._MOST_HELD", 1000)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    pixels = np.random.default_rng(0).integers(0, 255, (1100, 700, 3), np.uint8)
    tifffile.imwrite(tmp_path / "slide.tiff", pixels, tile=(64, 64))
    with open_slide(tmp_path / "slide.tiff", options := ImageOptions(downscale=1)) as levels:
        image, _ = downscaled_slide(levels[0], options)

    def resident():
        return sum(each.rss for each in psutil.Process().memory_maps() if str(tmp_path) in each.path)

    assert (image == pixels).all() and resident() > pixels.nbytes - mmap.PAGESIZE
    windows = Windows(image, (1100, 700), InputSpec(64, 64, 10**6, options, "tile"))
    for (top, left, height, width), seen in zip(windows.boxes, windows.inputs(), strict=True):
        assert (seen == pixels[top : top + height, left : left + width]).all()
    assert resident() == 0 and [path.name for path in tmp_path.iterdir()] == ["slide.tiff"]
