"""Keys under `augment` and `loader`."""

from pydantic import Field

from foldwise.core.config.section import Section


class AugmentConfig(Section):
    pass


class LoaderConfig(Section):
    workers: int | None = Field(None, ge=0)
