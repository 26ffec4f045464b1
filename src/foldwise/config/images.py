"""Keys under `task.images`, `shards`, `augment` and `loader`: from a file to a batch."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from foldwise.config.section import Many, Section, Spec
from foldwise.config.template import series_of

Axis = Literal["item", "channel", "y", "x"]


class ImageOptions(Section):
    """How a row's files become pixels. It travels with a checkpoint."""

    files: str | None = Field(
        None,
        description="A row's files or folders, under its images' folder: \"{patient}/{id}_{red,green}.png\". "
        "The default is the one that its id names. See docs/volumes.md.",
    )
    channels: PositiveInt | None = Field(
        None, description="How many an image has. By default every image becomes RGB."
    )
    dtype: Literal["uint8", "uint16", "int16", "float16", "float32"] | None = Field(
        None, description="Keep the files' own values, in this type. By default they become 8-bit pictures."
    )
    scale: Literal["image", "train"] | tuple[float, float] | None = Field(
        None,
        description="`[low, high]` clips to that range. `image` standardises each image's channels, and "
        "`train` does so with the fold's training rows. The default is [0, 255] for 8 bits, or else `train`.",
    )
    axes: tuple[Axis, ...] = Field((), description="What an array's axes are, as `[channel, y, x]`.")
    array: str | None = Field(None, description="Which array to take from a .npz or HDF5 file of several.")
    shape: tuple[PositiveInt, ...] = Field(
        (), description="Of an image that is stored as a flat row of pixels. The default is a square."
    )
    items: PositiveInt | None = Field(
        None, description="How many slices, images or tiles are taken from each of a row's series."
    )
    middle: float = Field(
        1.0, gt=0, le=1, description="Keep only this share of the height, the width and a series' depth."
    )
    tile: int | None = Field(
        None, ge=8, description="Take a slide's most informative tiles, of this side at full resolution."
    )
    downscale: PositiveInt | None = Field(
        None, description="Read images at 1/n of their size. A TIFF is then read in bands, however large."
    )
    neighbours: PositiveInt | None = Field(
        None, description="Add this many slices on each side, from the file's folder, as more channels."
    )
    max_pixels: int = Field(
        120_000_000, ge=1, description="An image with more pixels is refused from its header, undecoded."
    )
    windows: tuple[tuple[float, PositiveFloat], ...] = Field(
        (),
        description="One `[centre, width]` for a grey result, or three for the three channels. They apply to "
        "grey DICOM, after the rescale, and to grey images of more than 8 bits.",
    )

    @field_validator("windows", mode="before")
    @classmethod
    def _one_or_three(cls, value: Any) -> Any:
        if not value or not isinstance(value, list | tuple):
            return value or ()
        windows = value if isinstance(value[0], list | tuple) else [value]
        if len(windows) not in (1, 3):
            raise ValueError("give one [centre, width], or three: one for each channel")
        return windows

    @field_validator("files")
    @classmethod
    def _is_a_template(cls, files: str | None) -> str | None:
        series_of(files or "", None)
        return files

    @field_validator("axes")
    @classmethod
    def _has_a_plane(cls, axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
        if axes and (len(set(axes)) < len(axes) or not {"y", "x"} <= set(axes)):
            raise ValueError("should hold y and x, and no axis twice")
        return axes

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if isinstance(self.scale, tuple) and self.scale[0] >= self.scale[1]:
            raise ValueError("scale: the lower end comes first")
        if self.windows and self.dtype:
            raise ValueError("windows make 8-bit pictures, and dtype keeps the values: with it, use scale")
        if self.tile and not self.items:
            raise ValueError("tile needs task.images.items, the number of tiles to take")
        if self.downscale and (self.stored.items > 1 or self.middle < 1):
            raise ValueError("downscale is for one whole image a row, so it does not go with items or middle")
        if self.neighbours and ([len(series) for series in self.series] != [1] or self.items):
            raise ValueError("neighbours needs task.images.files to name one file a row")
        if self.neighbours and self.channels != 2 * self.neighbours + 1:
            raise ValueError(f"a slice and its neighbours make channels: {2 * self.neighbours + 1}")
        if self.tile and self.middle < 1:
            raise ValueError("tile picks from the whole slide, so it does not go with middle")
        return self

    @property
    def keeps_values(self) -> bool:
        """Whether files give their own values, and not an 8-bit picture."""
        return bool(self.dtype) or self.channels not in (None, 1, 3)

    @property
    def series(self) -> list[list[str]]:
        """For each of a row's series, the patterns of its files. Empty where the id names the only one."""
        return series_of(self.files, self.channels) if self.files else []

    @property
    def stored(self) -> "Stored":
        items = max(len(self.series), 1) * (self.items or 1)
        return Stored(items, self.channels or 3, self.dtype or "uint8")


class HookedImages(ImageOptions):
    """With task.hooks.pixels, in a form that can travel."""

    hook: str
    """`package.module:function`, or the name of a function in `source`."""
    source: str | None = None


class Stored(NamedTuple):
    """What every row's pixels have in common, whatever their height and width."""

    items: int = 1
    channels: int = 3
    dtype: str = "uint8"

    def shape(self, height: int, width: int) -> tuple[int, ...]:
        """A lone image has no axis of items."""
        return (*[self.items] * (self.items > 1), height, width, self.channels)

    def grey(self, side: int) -> np.ndarray:
        """What stands in for a row that has no usable image."""
        side = min(side, 1024)  # Images that are cut into tiles have no limit.
        return np.full(self.shape(side, side), 128 * (self.dtype == "uint8"), self.dtype)


class ShardsConfig(Section):
    size: int | None = Field(
        None,
        ge=8,
        description="Images whose shorter side is longer than this are shrunk to it. "
        "The default is 1.25 times the longer side of train.image_size.",
    )
    storage: Literal["auto", "raw", "jpeg"] = Field(
        "auto",
        description="Raw pixels feed fastest; JPEG takes about a tenth of the room. "
        "`auto` takes raw if it fits both the disk and the memory.",
    )
    folder: Path | None = Field(
        None,
        description="Where shards are kept. The default is `shards` under paths.data, "
        "or the scratch disk where that would be a Kaggle notebook's output.",
    )


class AugmentConfig(Section):
    transforms: Many[Spec] = Field(
        (Spec(name="RandomResizedCrop", args={"scale": [0.5, 1.0]}), Spec(name="HorizontalFlip")),
        description="The training augmentations in order, by their albumentations names and arguments, or "
        "plug-ins. With [] training sees what validation does. See docs/augmentation.md.",
    )

    def has(self, *names: str) -> str | None:
        """The first of these transforms that is in the list, at any depth."""
        return next((name for name in _names(self.model_dump()["transforms"]) if name in names), None)


def _names(entries: Any) -> Iterator[Any]:
    for entry in entries if isinstance(entries, list | tuple) else ():
        yield entry.get("name") if isinstance(entry, dict) else entry
        if isinstance(entry, dict) and isinstance(args := entry.get("args"), dict):
            yield from _names(args.get("transforms"))


class LoaderConfig(Section):
    workers: int | None = Field(
        None,
        ge=0,
        description="Processes that prepare batches, over the whole machine. The default is one less "
        "than the usable CPUs, and at most 64; 0 does the work in the training process itself.",
    )
    prefetch: int = Field(
        3,
        ge=1,
        le=64,
        description="Batches that are prepared ahead of the one in use. Each is held in memory.",
    )
