"""Keys under `task` and `folds`."""

from typing import Literal

from pydantic import Field

from foldwise.core.config.images import ImageOptions
from foldwise.core.config.section import Many, Section, Spec


class TaskConfig(Section):
    competition: str | None = None
    root: str | None = None
    """A folder, a zip file or an fsspec URL."""
    train: str | None = None
    test: str | None = None
    sample_submission: str | None = None
    train_images: str | None = None
    test_images: str | None = None
    id: str | None = None
    target: Many[str] = ()
    group: str | None = None
    kind: Literal["binary", "multiclass", "multilabel", "regression"] | None = None
    metric: Spec | None = None
    images: ImageOptions = ImageOptions()
    on_missing: Literal["error", "skip"] = "error"


class FoldsConfig(Section):
    count: int = Field(5, ge=2)
    seed: int = Field(0, ge=0)
