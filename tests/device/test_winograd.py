import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from foldwise.device import winograd
from foldwise.device.winograd import WinogradConv2d, use_winograd


@pytest.fixture
def pair(monkeypatch):
    """A layer as torch has it and as we do. Ours must not fall back on torch's."""
    monkeypatch.setattr(winograd, "_FEWEST_CHANNELS", 1)
    monkeypatch.setattr(winograd, "_FEWEST_TILES", 1)
    monkeypatch.setattr(WinogradConv2d, "_conv_forward", None, raising=False)
    torch.manual_seed(0)
    use_winograd(ours := copy.deepcopy(theirs := nn.Conv2d(5, 7, 3, padding=1)))
    return ours, theirs


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5 * theirs.abs().max().item())


@pytest.mark.parametrize("size", [(2, 2), (4, 4), (7, 7), (8, 5), (3, 18)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_results_and_two_orders_of_gradients_are_torchs(pair, size, layout):
    images, found = torch.randn(3, 5, *size).to(memory_format=layout).requires_grad_(), []
    for layer in pair:
        out, inputs = layer.to(memory_format=layout)(images).mul_(2), (images, *layer.parameters())
        first = torch.autograd.grad(out.sin().sum(), inputs, create_graph=True)
        found.append([out, *first, *torch.autograd.grad(sum(g.square().sum() for g in first), inputs)])
    for ours, theirs in zip(*found, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_model_may_recompute_its_activations(pair, reentrant):
    images = torch.randn(2, 5, 6, 6, requires_grad=True)
    for layer in pair:
        checkpoint(layer, images, use_reentrant=reentrant).square().sum().backward()
    assert_close(*(layer.weight.grad for layer in pair))


def fused_step(layer):
    with torch.enable_grad():
        layer(torch.ones(1, 5, 4, 4)).sum().backward()
    torch.optim.AdamW(layer.parameters(), 0.1, fused=True).step()


@pytest.mark.parametrize(
    "change",
    [fused_step, lambda c: c.weight.lerp_(-c.weight, 0.3), lambda c: setattr(c.weight, "data", -c.weight)],
    ids=["trained", "averaged", "loaded"],
)
@torch.no_grad()
def test_predictions_follow_the_weights(pair, change):
    images = torch.randn(2, 5, 6, 6)
    for _ in range(3):
        assert_close(*(layer(images) for layer in pair))
        for layer in pair:
            change(layer)


def test_other_layers_and_inputs_are_left_to_torch():
    others = [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"padding_mode": "reflect"}]
    layers = [nn.Conv2d(128, 128, 3, **{"padding": 1} | other) for other in [{}, *others]]
    layers += [nn.Conv2d(128, 128, 1, padding=1), nn.Conv2d(64, 128, 3, padding=1)]
    theirs = copy.deepcopy(layers[0])
    use_winograd(nn.ModuleList(layers))
    assert [type(layer) for layer in layers] == [WinogradConv2d] + [nn.Conv2d] * 7
    few, many = torch.randn(1, 128, 4, 4), torch.randn(4, 128, 8, 8)
    assert layers[0](few).equal(theirs(few)) and not layers[0](many).equal(theirs(many))
    with torch.autocast("cpu"):
        assert layers[0](many).equal(theirs(many))
