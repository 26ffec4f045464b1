"""Files in a folder, in a zip file or behind an fsspec URL, all reached in one way."""

from foldwise.data.storage.filesystem import FileInfo, UnreadableFile, as_text
from foldwise.data.storage.root import Root, close_archives

__all__ = ["FileInfo", "Root", "UnreadableFile", "as_text", "close_archives"]
