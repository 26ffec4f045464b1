"""How `audit` looks at the images."""

from pydantic import Field

from foldwise.config.section import Section

_SIZES = (224, 168, 112, 84, 56)
"""Multiples of 14, the side of a DINOv2 patch."""
_PIXELS_ON_A_CPU = 3_000 * 224**2
"""What two cores embed in a few minutes."""
_ACCELERATOR_SPEED = 100


class AuditConfig(Section):
    model: str | None = Field(
        "facebook/dinov2-small",
        description="The frozen backbone that embeds the images. With null, or if it cannot be had, the "
        "config's own model does.",
    )
    image_size: int | None = Field(
        None, ge=16, description="What it sees. By default 224, and down to 56 where that would take long."
    )

    def size_for(self, images: int, *, on_cpu: bool) -> int:
        pixels = _PIXELS_ON_A_CPU * (1 if on_cpu else _ACCELERATOR_SPEED)
        return self.image_size or next((size for size in _SIZES if images * size**2 <= pixels), _SIZES[-1])
