import importlib.util
import os
import subprocess
import sys

import pytest

PROGRAM = """
import torch, torch_xla, torch_xla.debug.metrics as metrics
from foldwise.data.augment.on_device import to_input

torch.manual_seed(0)
for _ in range(3):
    colour = torch.rand(4, 5) * torch.tensor([180, 30, -20, 0.2, 50])
    holes = torch.randint(0, 12, (4, 2, 2, 2)).sort(dim=2).values.flatten(1)
    images = torch.randint(0, 256, (4, 12, 12, 3), dtype=torch.uint8)
    inputs = images, torch.cat([colour, torch.rand(4, 3), holes], 1), torch.rand(3), torch.rand(3) + 0.2
    result = to_input(*(each.to(torch_xla.device()) for each in inputs))
    torch.testing.assert_close(result.cpu(), to_input(*inputs), atol=1e-4, rtol=0)
print(metrics.metric_data("CompileTime")[0], metrics.executed_fallback_ops())
"""


@pytest.mark.skipif(not importlib.util.find_spec("torch_xla"), reason="needs torch_xla")
def test_effects_compile_once_with_no_fallback_and_match_eager_torch():
    environment = os.environ | {"PJRT_DEVICE": "CPU"}
    run = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True)
    assert run.stdout.strip() == "1 []", run.stderr
