"""Worker processes that write batches straight into reusable shared buffers."""

from foldwise.data.loader.feed import Feed

__all__ = ["Feed"]
