"""When a CPU takes shortcuts, and the quicker layers among them. They change only the rounding."""

from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn

from foldwise.config.recipe import Recipe
from foldwise.device.plan import DevicePlan
from foldwise.device.winograd import use_winograd

_FEWEST_PIXELS = 16 * 128 * 128
"""Of a batch, for shortcuts to save anything."""
_FEWEST_ROWS, _FEWEST_FEATURES = 128, 64
"""Of a linear layer, for oneDNN to win back what it takes to rearrange the weights."""


def takes_shortcuts(plan: DevicePlan, recipe: Recipe) -> bool:
    """Whether a new run does. It never depends on a timing, so the same config gives the same bits."""
    pixels = recipe.train.batch_size * recipe.input.items * recipe.input.height * recipe.input.width
    return plan.kind == "cpu" and plan.compile == "auto" and pixels >= _FEWEST_PIXELS


def use_quicker_layers(network: nn.Module) -> None:
    """In place. The weights and their names stay."""
    use_winograd(network)
    for layer in network.modules() if _mkl_holds_back() else ():
        if type(layer) is nn.Linear and min(layer.weight.shape) >= _FEWEST_FEATURES:
            layer.__class__ = OneDnnLinear


class OneDnnLinear(nn.Linear):
    """As a 1x1 convolution, which is the way to oneDNN's matrix product in fp32."""

    def forward(self, values: Tensor) -> Tensor:
        rows = values.shape[:-1].numel()
        if (
            rows < _FEWEST_ROWS
            or values.shape[-1] != self.weight.shape[1]
            or not values.dtype == self.weight.dtype == torch.float32
            or torch.is_autocast_enabled("cpu")
        ):
            return super().forward(values)
        column = values.contiguous().view(1, rows, 1, -1).permute(0, 3, 1, 2)
        out = torch.mkldnn_convolution(
            column,
            self.weight[:, :, None, None],
            self.bias,
            padding=(0, 0),
            stride=(1, 1),
            dilation=(1, 1),
            groups=1,
        )
        return out.permute(0, 2, 3, 1).reshape(*values.shape[:-1], -1)


@cache
def _mkl_holds_back() -> bool:
    """torch's matrix products are MKL's, which leaves an AMD CPU's AVX-512 unused."""
    processors = Path("/proc/cpuinfo")
    is_amd = processors.is_file() and "AuthenticAMD" in processors.read_text()
    return is_amd and torch.backends.cpu.get_cpu_capability() == "AVX512"
