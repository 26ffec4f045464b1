"""Keys under `task.images` and `shards`."""

from typing import Literal

from pydantic import Field

from foldwise.core.config.section import Section


class ImageOptions(Section):
    """How a file becomes 8-bit RGB. It travels with a checkpoint."""

    max_pixels: int = Field(120_000_000, ge=1)


class ShardsConfig(Section):
    size: int | None = Field(None, ge=8)
    """The longest that a stored image's shorter side may be. The default follows train.image_size."""
    storage: Literal["auto", "raw", "jpeg"] = "auto"
