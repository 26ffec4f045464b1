"""Versioned JSON records, and the keys that tell whether an artifact is up to date."""

import hashlib
import json
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, ValidationError

from foldwise.core.errors import InputError
from foldwise.core.files import write_text


def key_of(*parts: Any) -> str:
    """A short hash of config sections, arrays, other keys and plain values.

    Keys at their defaults are left out, so a release that adds a config key leaves stored work valid.
    """
    text = json.dumps(parts, default=_hashable, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _hashable(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", exclude_defaults=True)
    if isinstance(value, np.ndarray):
        data = "\0".join(map(str, value.ravel())).encode() if value.dtype.kind in "OU" else value.tobytes()
        return [value.shape, hashlib.sha256(data).hexdigest()]
    if hasattr(value, "indptr"):  # A sparse array.
        return [value.shape, value.data, value.indices.astype(np.int64), value.indptr.astype(np.int64)]
    if hasattr(value, "key_part"):
        return value.key_part()
    if isinstance(value, Path):
        return value.as_posix()
    raise TypeError(f"a key cannot hold a {type(value).__name__}")


class DamagedRecord(InputError):
    """Unlike one of a later format, it may be written over."""


class Record(BaseModel):
    """Something stored as JSON. To change a format, raise `FORMAT` and teach `migrate` the older ones."""

    model_config = ConfigDict(frozen=True, ser_json_inf_nan="constants")
    FORMAT: ClassVar[int] = 1

    @classmethod
    def migrate(cls, fields: dict[str, Any], version: int) -> dict[str, Any]:
        return fields

    def dumps(self) -> str:
        return json.dumps({"format": self.FORMAT} | json.loads(self.model_dump_json()), indent=1)

    @classmethod
    def loads(cls, text: str | bytes, source: Path) -> Self:
        try:
            fields = json.loads(text)
            version = fields["format"]
            if version > cls.FORMAT:
                raise InputError(
                    f"{source} has format {version}, and this foldwise reads up to {cls.FORMAT}.",
                    "Upgrade foldwise.",
                )
            return cls.model_validate(cls.migrate(fields, version))
        except (ValueError, KeyError, TypeError) as error:
            cause = "a field is missing or wrong" if isinstance(error, ValidationError) else error
            raise DamagedRecord(
                f"{source} is damaged ({cause}).", "Restore it, or delete it so that it is built again."
            ) from error

    def save(self, path: Path) -> None:
        write_text(path, self.dumps() + "\n")

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls.loads(path.read_bytes(), path)

    @classmethod
    def find(cls, path: Path) -> Self | None:
        """The record at `path`, or None if it has not been written."""
        return cls.load(path) if path.is_file() else None
