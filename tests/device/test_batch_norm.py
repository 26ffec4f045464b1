import copy

import pytest
import torch
from torch import nn

from foldwise.device.batch_norm import SpreadBatchNorm


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (nn.BatchNorm2d(3), (4, 3, 5, 2)),
        (nn.BatchNorm2d(3, affine=False, momentum=None), (4, 3, 5, 2)),
        (nn.BatchNorm2d(3, track_running_stats=False), (4, 3, 5, 2)),
        (nn.BatchNorm1d(3, eps=0.1), (6, 3)),
    ],
    ids=str,
)
def test_the_arithmetic_is_torchs(layer, shape, training):
    torch.manual_seed(0)
    for tensor in layer.state_dict().values():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 2)
    images, upstream = 3 * torch.randn(shape) + 1, torch.randn(shape)

    def outcome():
        own, x = copy.deepcopy(layer).train(training), images.clone().requires_grad_()
        result = own(x)
        return result, torch.autograd.grad(result, [x, *own.parameters()], upstream), own.state_dict()

    expected = outcome()
    with SpreadBatchNorm(unbiased=True):
        found = outcome()
    assert "BatchNorm" in expected[0].grad_fn.name() and "BatchNorm" not in found[0].grad_fn.name()
    torch.testing.assert_close(found, expected)
