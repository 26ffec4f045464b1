"""From a stored image to the network's input. Only `on_device` imports torch."""

from foldwise.data.augment.pipeline import Pipeline, host_costs

__all__ = ["Pipeline", "host_costs"]
