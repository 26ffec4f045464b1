"""Worker processes that write batches straight into reusable shared buffers."""

from foldwise.data.loader.loader import Loader

__all__ = ["Loader"]
