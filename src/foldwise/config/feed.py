"""Keys under `augment` and `loader`."""

from pydantic import Field

from foldwise.config.section import Many, Section, Spec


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
