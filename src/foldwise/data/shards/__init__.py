"""Images decoded once and packed into memory-mapped files that serve every fold and core count."""

import math
from typing import TYPE_CHECKING

from foldwise.data.shards.reader import ShardSet

if TYPE_CHECKING:
    from foldwise.config import Config

__all__ = ["ShardSet", "stored_size"]

_CROP_MARGIN = 1.25


def stored_size(config: "Config") -> int:
    """The longest that a stored image's shorter side may be."""
    return config.shards.size or math.ceil(config.train.image_size * _CROP_MARGIN)
