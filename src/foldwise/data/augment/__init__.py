"""From a stored image to the network's input. Only `on_device` imports torch."""

from foldwise.data.augment.frame import render_crop
from foldwise.data.augment.pipeline import Pipeline
from foldwise.data.augment.trials import host_costs, samples

__all__ = ["Pipeline", "host_costs", "render_crop", "samples"]
