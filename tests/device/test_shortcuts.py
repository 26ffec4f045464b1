import copy

import pytest
import timm
import torch
from torch import nn

from foldwise.device import shortcuts
from foldwise.device.shortcuts import OneDnnLinear, use_quicker_layers


@pytest.fixture
def pair(monkeypatch):
    monkeypatch.setattr(shortcuts, "_mkl_holds_back", lambda: True)
    torch.manual_seed(0)

    def both(theirs):
        use_quicker_layers(ours := copy.deepcopy(theirs))
        return ours, theirs

    return both


def convolutions_in(work):
    with torch.profiler.profile() as profile:
        work()
    return sum(event.name == "aten::mkldnn_convolution" for event in profile.events())


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("rows", [(128,), (5, 33), (2, 9, 11)])
def test_a_linear_layer_and_two_orders_of_its_gradients_are_torchs(pair, rows, bias):
    layers, found = pair(nn.Linear(70, 90, bias)), []
    values = torch.randn(70, *rows).movedim(0, -1).requires_grad_()
    assert convolutions_in(lambda: layers[0](values)) == 1
    for layer in layers:
        out, inputs = layer(values).mul_(2), (values, *layer.parameters())
        first = torch.autograd.grad(out.sin().sum(), inputs, create_graph=True)
        found.append([out, *first, *torch.autograd.grad(sum(g.square().sum() for g in first), inputs)])
    for ours, theirs in zip(*found, strict=True):
        torch.testing.assert_close(ours, theirs, rtol=0, atol=2e-5 * theirs.abs().max().item())
    assert found[0][0].is_contiguous()


def test_other_inputs_are_left_to_torch(pair):
    (ours, theirs), many = pair(nn.Linear(64, 64)), torch.randn(200, 64)
    assert convolutions_in(lambda: (ours(many[:127]), ours(many[0]))) == 0
    with torch.autocast("cpu"):
        assert ours(many).equal(theirs(many))
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        ours(many[:, :60])


@pytest.mark.parametrize("name", ["test_vit", "test_convnext3", "swin_tiny_patch4_window7_224"])
@torch.no_grad()
def test_a_network_keeps_its_answers_and_its_weights_names(pair, name):
    ours, theirs = pair(timm.create_model(name).eval())
    assert any(type(layer) is OneDnnLinear for layer in ours.modules())
    assert list(ours.state_dict()) == list(theirs.state_dict())
    images = torch.randn(2, *ours.pretrained_cfg["input_size"])
    torch.testing.assert_close(ours(images), theirs(images), rtol=0, atol=1e-4)


def test_where_mkl_is_quick_it_stays(monkeypatch):
    monkeypatch.setattr(shortcuts, "_mkl_holds_back", lambda: False)
    use_quicker_layers(layer := nn.Linear(64, 64))
    assert type(layer) is nn.Linear
