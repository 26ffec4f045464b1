"""A network on a device, from uint8 images to the task's predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from foldwise.core import plugins
from foldwise.data.augment.on_device import to_input
from foldwise.device.base import Device
from foldwise.inference import tta
from foldwise.modeling.checkpoint import load_network
from foldwise.modeling.spec import ModelSpec


class EvalStep:
    """The evaluation step of a network that is already on `device`: one graph for every batch and flip."""

    def __init__(self, network: nn.Module, spec: ModelSpec, device: Device) -> None:
        self.spec, self.device, self._network = spec, device, network
        self.normalisation = device.put(torch.tensor(spec.mean)), device.put(torch.tensor(spec.std))
        self._step = device.compile(
            self._logits,
            lambda: [*network.parameters(), *network.buffers()],
            pure=not plugins.is_plugin(spec.model.name),
        )

    @classmethod
    def load(cls, checkpoint: Path, device: Device) -> Self:
        network, spec = load_network(checkpoint)
        return cls(device.place(network), spec, device)

    def start(self, images: np.ndarray, flips: Sequence[int], columns: pd.DataFrame) -> list[Tensor]:
        """Hand a batch and its rows' table columns to the device, without waiting for it."""
        if self._network.training:
            self._network.eval()
        inputs = {"images": self.device.put_rows(images)}
        if self.spec.metadata.width:
            inputs["metadata"] = self.device.put_rows(self.spec.metadata.encode(columns))
        started = [self._step(inputs | {"moves": self.device.put(np.array(tta.bits(f)))}) for f in flips]
        return [logits for logits in started if logits is not None]

    def finish(self, started: list[Tensor]) -> np.ndarray:
        """Predictions of shape (len(started), rows, outputs)."""
        return self.spec.head.predictions(np.stack([self.device.get_rows(logits) for logits in started]))

    @torch.no_grad()
    def _logits(self, inputs: dict[str, Tensor]) -> Tensor:
        images = to_input(tta.flipped(inputs["images"], inputs["moves"]), None, *self.normalisation)
        with self.device.forward_pass():
            return self._network(images, inputs.get("metadata")).float()
