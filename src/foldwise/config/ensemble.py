"""Keys under `ensemble`."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Discriminator, Field, NonNegativeFloat, Tag, model_validator

from foldwise.config.section import Many, Section, one_of

Method = Annotated[str, one_of("foldwise.blending.combine:combiners")]


class MemberFiles(Section):
    oof: Path = Field(description="A CSV file of out-of-fold predictions, with a column of ids.")
    test: Path = Field(description="A CSV file of the same model's test predictions, with a column of ids.")
    name: str | None = Field(None, description="The member's name in tables. Default: the oof file's name.")
    columns: Many[str] = Field(
        (),
        description="The oof file's prediction columns, in the order of the task's outputs. "
        "Needed only where they cannot be told from the other columns.",
    )


def _form(member: Any) -> str:
    return "files" if isinstance(member, dict | MemberFiles) else "run"


# Tagged, so that a mistake in one form is not also reported as a failure to be the other.
_Entry = Annotated[Annotated[str, Tag("run")] | Annotated[MemberFiles, Tag("files")], Discriminator(_form)]


class EnsembleConfig(Section):
    members: Many[_Entry] = Field(
        (), description="What to blend: names of runs, or `{oof: FILE, test: FILE}`. Default: this run."
    )
    method: Method = Field(
        "greedy",
        description="`greedy` searches for weights (over ranks when the metric is AUC), `mean` averages "
        "the predictions and `rank` averages their ranks.",
    )
    weights: Many[NonNegativeFloat] = Field(
        (), description="One weight a member, for `mean` and `rank`. Default: equal weights."
    )
    columns: Many[str] = Field(
        (),
        description="Columns of the training and the test table that the stackers see beside the members. "
        "Listing `task.group` adds features relative to each row's group.",
    )
    stack: Annotated[bool | str, one_of("foldwise.blending.combine:stack_choices")] | None = Field(
        None,
        description="Try stackers: `linear`, `trees`, or `true` for both. One replaces `method` only if it "
        "is better beyond noise. Default: `true` if there are `columns`.",
    )

    @model_validator(mode="after")
    def _weights_fit(self) -> Self:
        if self.weights and self.method == "greedy":
            raise ValueError("greedy finds its own weights; set method to mean or rank to use yours")
        if self.weights and (len(self.weights) != len(self.members) or not any(self.weights)):
            raise ValueError(f"weights needs one number a member ({len(self.members)}), not all of them 0")
        return self
