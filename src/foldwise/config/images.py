"""Keys under `task.images`, `shards`, `augment` and `loader`: from a file to a batch."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from foldwise.config.section import Many, Section, Spec


class ImageOptions(Section):
    """How a file becomes 8-bit RGB. It travels with a checkpoint."""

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


class ShardsConfig(Section):
    size: int | None = Field(
        None,
        ge=8,
        description="Images whose shorter side is longer than this are shrunk to it. "
        "The default is 1.25 times train.image_size.",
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
        "plug-ins. With [] every image is its centred square. See docs/augmentation.md.",
    )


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
