"""Keys under `task.masks`."""

from typing import Literal

from pydantic import Field, field_validator

from foldwise.config.section import Section
from foldwise.config.template import series_of


class MaskConfig(Section):
    """How a segmentation task's masks are written. See docs/masks.md."""

    order: Literal["columns", "rows"] | None = Field(
        None,
        description="Whether runs go down the `columns` or along the `rows`. It must be set, unless "
        "task.masks.files proves it.",
    )
    starts: Literal[0, 1, "relative"] = Field(
        1, description="The first pixel's number, or `relative` where a run counts from the end of the last."
    )
    empty: str | None = Field(
        None, description="How the submission writes an empty mask. The default is the training table's way."
    )
    files: str | None = Field(
        None, description='Mask files under the root, as "train/masks/{id}.png" or "masks/{id}_{class}.png".'
    )
    unlisted: Literal["ignore", "empty"] = Field(
        "ignore", description="With `empty`, a training image that has no row has nothing on it."
    )

    @field_validator("files")
    @classmethod
    def _is_one_name(cls, files: str | None) -> str | None:
        if len(series_of(files or "", None)) > 1:
            raise ValueError("it names one file, so write {class} in place of a list")
        return files
