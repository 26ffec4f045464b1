"""The notebooks that ship in notebooks/, with their settings filled in."""

import json
from importlib import resources
from typing import Any, Literal


def render(kind: Literal["train", "inference", "colab"], **settings: Any) -> str:
    notebook = json.loads((resources.files("foldwise") / "notebooks" / f"{kind}.ipynb").read_bytes())
    for cell in notebook["cells"]:
        cell["source"] = "".join(cell["source"])  # Kaggle does not take a list of lines.
        if "parameters" in cell["metadata"].get("tags", ()):
            cell["source"] = "\n".join(f"{name} = {value!r}" for name, value in settings.items())
        if cell["cell_type"] == "code":
            cell |= {"outputs": [], "execution_count": None}
    return json.dumps(notebook, indent=1)


def as_script(notebook: str) -> str:
    return "\n\n".join(
        cell["source"] for cell in json.loads(notebook)["cells"] if cell["cell_type"] == "code"
    )
