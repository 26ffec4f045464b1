"""Everything but the weights that is needed to predict. It is stored inside the checkpoint."""

from foldwise.artifacts.task import Task
from foldwise.config.images import ImageOptions
from foldwise.config.input import InputSpec
from foldwise.config.training import ModelConfig
from foldwise.core.records import Record
from foldwise.modeling.metadata import Metadata
from foldwise.targets.output import OutputTransform


class ModelSpec(Record):
    task: Task
    head: OutputTransform
    metadata: Metadata
    model: ModelConfig
    source: str | None = None
    """The text of a `file.py:factory` model, so that the checkpoint works away from that file."""
    image_size: int
    stored_size: int
    image_options: ImageOptions
    mean: tuple[float, ...] = InputSpec.mean
    std: tuple[float, ...] = InputSpec.std

    @property
    def input(self) -> InputSpec:
        side = self.image_size
        return InputSpec(side, side, self.stored_size, self.image_options, mean=self.mean, std=self.std)
