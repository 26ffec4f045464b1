"""One reader over a folder, a zip file or an fsspec URL."""

from foldwise.data.storage.root import Root, close_archives
from foldwise.data.storage.store import FileInfo, UnreadableFile

__all__ = ["FileInfo", "Root", "UnreadableFile", "close_archives"]
