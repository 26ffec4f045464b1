import copy
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from foldwise.core import c_library
from foldwise.device import winograd
from foldwise.device.winograd import WinogradConv2d, use_winograd


@pytest.fixture
def pair(monkeypatch, winograd_threads):
    """A layer as we have it and as torch does, with more than one block of channels on each side."""
    monkeypatch.setattr(winograd, "_FEWEST_TILES", 1)
    monkeypatch.setattr(WinogradConv2d, "_conv_forward", None, raising=False)  # No falling back on torch's.
    torch.manual_seed(0)
    use_winograd(ours := copy.deepcopy(theirs := nn.Conv2d(96, 160, 3, padding=1)))
    return ours, theirs


def assert_close(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5 * theirs.abs().max().item())


def result_and_gradients(layer, images):
    out = layer(images).mul_(2)
    return out, *torch.autograd.grad(out.sin().sum(), (images, *layer.parameters()))


@pytest.mark.parametrize("size", [(2, 2), (4, 4), (7, 7), (8, 5), (3, 18), (19, 17), (33, 38)])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_results_and_gradients_are_torchs(pair, size, layout):
    images = torch.randn(3, 96, *size).to(memory_format=layout).requires_grad_()
    found = [result_and_gradients(layer.to(memory_format=layout), images) for layer in pair]
    for ours, theirs in zip(*found, strict=True):
        assert_close(ours, theirs)


def test_without_avx512_they_are_too(pair, monkeypatch):
    narrow = c_library.build(Path(winograd.__file__).with_suffix(".c"), "-fopenmp", "-mno-avx512f")
    monkeypatch.setattr(winograd, "_library", lambda: narrow)
    images = torch.randn(3, 96, 19, 17, requires_grad=True)
    for ours, theirs in zip(*(result_and_gradients(layer, images) for layer in pair), strict=True):
        assert_close(ours, theirs)


def test_neither_the_threads_nor_an_earlier_batch_change_a_bit(pair, winograd_threads):
    layer, images = pair[0], torch.randn(3, 96, 33, 38, requires_grad=True)
    *first, _bias = result_and_gradients(layer, images)
    for count in (1, 5):
        winograd_threads(count)
        result_and_gradients(layer, images * torch.nan)
        assert all(map(torch.equal, first, result_and_gradients(layer, images)))


def test_a_slice_and_a_frozen_layer_work(pair):
    images = torch.randn(4, 100, 9, 20, requires_grad=True)
    outs = [layer.requires_grad_(False)(images[1:, 2:98, :, ::2]) for layer in pair]
    assert_close(*outs)
    assert_close(*(torch.autograd.grad(out.sum(), images)[0] for out in outs))


def test_gradients_of_gradients_are_torchs(pair):
    images, found = torch.randn(3, 96, 7, 5, requires_grad=True), []
    for layer in pair:
        out, inputs = layer(images).mul_(2), (images, *layer.parameters())
        first = torch.autograd.grad(out.sin().sum(), inputs, create_graph=True)
        found.append([out, *first, *torch.autograd.grad(sum(g.square().sum() for g in first), inputs)])
    for ours, theirs in zip(*found, strict=True):
        assert_close(ours, theirs)


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_model_may_recompute_its_activations(pair, reentrant):
    images = torch.randn(2, 96, 6, 6, requires_grad=True)
    for layer in pair:
        checkpoint(layer, images, use_reentrant=reentrant).square().sum().backward()
    assert_close(*(layer.weight.grad for layer in pair))


def fused_step(layer):
    with torch.enable_grad():
        layer(torch.ones(1, 96, 4, 4)).sum().backward()
    torch.optim.AdamW(layer.parameters(), 0.1, fused=True).step()


@pytest.mark.parametrize(
    "change",
    [fused_step, lambda c: c.weight.lerp_(-c.weight, 0.3), lambda c: setattr(c.weight, "data", -c.weight)],
    ids=["trained", "averaged", "loaded"],
)
@torch.no_grad()
def test_predictions_follow_the_weights(pair, change):
    images = torch.randn(2, 96, 6, 6)
    for _ in range(3):
        assert_close(*(layer(images) for layer in pair))
        for layer in pair:
            change(layer)


def test_other_layers_and_inputs_are_left_to_torch(winograd_threads):
    others = [{"stride": 2}, {"dilation": 2}, {"groups": 2}, {"padding": 0}, {"padding_mode": "reflect"}]
    layers = [nn.Conv2d(128, 128, 3, **{"padding": 1} | other) for other in [{}, *others]]
    layers += [nn.Conv2d(128, 128, 1, padding=1), *(nn.Conv2d(n, 128, 3, padding=1) for n in (32, 72))]
    theirs = copy.deepcopy(layers[0])
    use_winograd(nn.ModuleList(layers))
    assert [type(layer) for layer in layers] == [WinogradConv2d] + [nn.Conv2d] * 8
    few, many = torch.randn(1, 128, 4, 4), torch.randn(4, 128, 8, 8)
    assert layers[0](few).equal(theirs(few)) and not layers[0](many).equal(theirs(many))
    with torch.autocast("cpu"):
        assert layers[0](many).equal(theirs(many))
    with pytest.raises(RuntimeError, match="to have 128 channels"):
        layers[0](many[:, :96])
    winograd_threads(8)
    assert layers[0](many).equal(theirs(many))


def test_without_a_compiler_all_are(monkeypatch, winograd_threads):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr(winograd, "_library", winograd._library.__wrapped__)
    use_winograd(ours := copy.deepcopy(theirs := nn.Conv2d(64, 64, 3, padding=1)))
    images = torch.randn(4, 64, 8, 8)
    assert ours(images).equal(theirs(images))
