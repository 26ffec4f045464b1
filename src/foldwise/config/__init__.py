"""Frozen pydantic models over YAML, with one `extends:` and dotted overrides."""

from foldwise.config.loading import ConfigSource, load_config
from foldwise.config.schema import Config

__all__ = ["Config", "ConfigSource", "load_config"]
