"""What a check has to say."""

from dataclasses import dataclass
from typing import Literal

from foldwise.core.errors import FoldwiseError, OutOfTime


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "warn", "fail"]
    """A run would work but waste the device after a `warn`, and would not work after a `fail`."""
    message: str
    remedy: str = ""

    @classmethod
    def of(cls, check: str, error: FoldwiseError) -> "Finding":
        """The failure as a finding. A request to stop is none, and goes on up."""
        if isinstance(error, OutOfTime):
            raise error
        return cls(check, "fail", error.problem, error.remedy)
