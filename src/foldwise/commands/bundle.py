"""Pack the blend for a code competition's offline rerun. Nothing is sent."""

from typing import Any

from foldwise.config import Config
from foldwise.core import console
from foldwise.planner.after_auto import after_auto
from foldwise.session import Session


@after_auto
def bundle(config: Config) -> dict[str, Any]:
    with Session(config) as session:
        package = session.bundle()
    console.say("`make rehearse` tries it here, and `make submit` sends it.")
    return {"path": str(package.pack.parent), "key": package.key, "bytes": package.size}
