"""Keys under `kaggle`."""

from typing import Annotated, Literal

from packaging.requirements import Requirement
from pydantic import AfterValidator, Field, PositiveFloat, PositiveInt

from foldwise.config.section import Many, Section

Library = Annotated[str, AfterValidator(lambda text: str(Requirement(text)))]


class KaggleConfig(Section):
    code_competition: bool = Field(
        False, description="Submit a notebook that Kaggle reruns on a hidden test set, and not a CSV file."
    )
    libraries: Many[Library] = Field(
        (),
        description="Libraries to take along to Kaggle beside those that foldwise finds, as pip names them.",
    )
    rerun_hours: PositiveFloat = Field(
        9.0,
        description="The time limit of that rerun. Inference drops views, then models, to stay inside it.",
    )
    hidden_images: PositiveInt = Field(
        15_000, description="About how many images the hidden test set has. `rehearse` projects to this size."
    )
    rehearsal_images: PositiveInt | None = Field(
        None,
        description="How many images `rehearse` predicts. The default is a quarter more than the visible "
        "test set, and at least 100.",
    )
    accelerator: Literal["tpu", "gpu", "cpu"] = Field(
        "tpu", description="What `kernel` trains on: a TPU v5e-8, T4 GPUs, or neither."
    )
    datasets: Many[Annotated[str, Field(pattern=r"^[\w-]+/[\w-]+$")]] = Field(
        (), description="Kaggle datasets, each as OWNER/SLUG, to attach to the training notebook."
    )
    wait_minutes: float | None = Field(
        None,
        ge=0,
        description="How long to wait for a score or a notebook; the same command takes up the wait again. "
        "The default is 30 minutes for a CSV file's score and a day for anything that runs a notebook.",
    )
    timeout_seconds: PositiveFloat = Field(
        60.0, description="How long Kaggle may stay silent before a request counts as failed."
    )
