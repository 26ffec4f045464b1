"""The same batches from the host's warp and from the device's."""

import numpy as np
import torch
from feeding import CASSAVA, loader_of, picture, pipeline_of

from foldwise.config.images import LoaderConfig, Stored
from foldwise.data.loader.resident import ResidentLoader, ResidentShards

_FAR_OUT = {"scale": [0.6, 1.3], "rotate": [-90, 90], "translate_percent": [-0.9, 0.9], "p": 1}
TRANSFORMS = {
    "cassava": CASSAVA,
    "none": [],
    **{
        f"border {mode}": [{"name": "Affine", "args": _FAR_OUT | {"border_mode": mode, "fill": [9, 200, 77]}}]
        for mode in range(5)
    },
    "some on the host": ["HorizontalFlip", "Rotate", "RandomResizedCrop", "Rotate"],
}


class Shards:
    """Pictures of many shapes, of which some are large enough to alias. Row 5 was skipped."""

    def __init__(self, channels=3):
        self.index, self.stored = self, Stored(channels=channels)

    def __len__(self):
        return 40

    def image(self, row):
        pixels = picture(row, 30 + row % 17 + 70 * (row % 9 == 0), 30 + row % 11 + 70 * (row % 9 == 0))
        return np.ascontiguousarray(pixels[..., : self.stored.channels])

    def stored_bytes(self, row):
        return self.image(row).nbytes * (row != 5)


def assert_device_warps_as_the_host(device, transforms, channels=3, **spec):
    shards, rows = Shards(channels), np.delete(np.arange(40), 5)
    pipeline = pipeline_of(transforms, images={"channels": channels}, **spec)
    resident = ResidentShards(shards, device)
    with (
        loader_of(shards, pipeline, effects_on_device=True) as on_host,
        ResidentLoader(shards, pipeline, 8, LoaderConfig(workers=0), effects_on_device=True) as on_device,
    ):
        on_device.resident = lambda: resident
        for expected, found in zip(on_host.train(rows, (0,)), on_device.train(rows, (0,)), strict=True):
            assert isinstance(found.images, torch.Tensor)
            gap = np.abs(found.images.cpu().numpy().astype(int) - expected.images)
            # OpenCV rounds a place to 1/32 of a pixel, which shows most at the fill's edge.
            assert gap.max() <= 8 and gap.mean() < 0.35
            np.testing.assert_array_equal(found.effects, expected.effects)
        undone = [batch.warps.any(1) for batch in super(ResidentLoader, on_device).train(rows, (0,))]
    return np.mean(undone)
