"""Keys under `ensemble`."""

from pathlib import Path

from foldwise.core.config.section import Many, Section


class MemberFiles(Section):
    oof: Path
    test: Path


class EnsembleConfig(Section):
    members: Many[str | MemberFiles] = ()
