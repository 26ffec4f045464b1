import io

import pytest
import timm
import torch
from timm.optim import list_optimizers, param_groups_layer_decay
from torch import nn

from foldwise.config import load_config
from foldwise.config.training import TrainConfig
from foldwise.modeling.network import build_network
from foldwise.modeling.optimizer_state import load_optimizer_state, optimizer_state
from foldwise.modeling.optimizers import build_optimizer, parameter_groups

# The rest need a GPU, with apex or bitsandbytes.
NAMES = [name for name in list_optimizers() if not name.startswith(("fused", "bnb"))]


def start(train):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(2, 4, 2), nn.Tanh(), nn.Flatten(), nn.Linear(16, 3))
    groups = [{"params": [p for p in model.parameters() if (p.dim() > 1) == big]} for big in (True, False)]
    return model, build_optimizer(groups, train)


def advance(model, optimizer, steps):
    for step in steps:
        torch.manual_seed(step)
        for group in optimizer.param_groups:
            group["lr"] = 0.01 / (1 + step)
        loss = (model(torch.randn(4, 2, 3, 3)) - 1).square().mean()
        loss.backward(create_graph=getattr(optimizer, "is_second_order", False))
        optimizer.step()
        optimizer.zero_grad()


@pytest.mark.filterwarnings("ignore:Using backward")
@pytest.mark.parametrize("name", [*NAMES, *(f"lookahead_{name}" for name in NAMES), "own_pieces:Counting"])
@torch.compiler.set_stance("force_eager")
def test_every_optimizer_resumes_exactly(name):
    train = TrainConfig(optimizer=name)
    model, optimizer = start(train)
    advance(model, optimizer, range(8))
    torch.save([model.state_dict(), optimizer_state(optimizer)], stored := io.BytesIO())
    advance(model, optimizer, range(8, 14))

    weights, state = torch.load(io.BytesIO(stored.getvalue()), weights_only=True)
    resumed, optimizer = start(train)
    resumed.load_state_dict(weights)
    load_optimizer_state(optimizer, state, lambda tensor, like: tensor)
    advance(resumed, optimizer, range(8, 14))
    torch.testing.assert_close(resumed.state_dict(), model.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext", "test_efficientnet"])
def test_layer_decay_gives_timms_rates(name):
    optimizer = {"name": "adamw", "args": {"layer_decay": 0.5}}
    recipe = load_config(
        {"model": {"name": name, "pretrained": False}, "train": {"image_size": 32, "optimizer": optimizer}}
    ).recipe
    network, whole = build_network(recipe.model, recipe.input, 3), timm.create_model(name)
    ours = {
        p: g["lr"] / recipe.train.lr for g in parameter_groups(network, recipe.train) for p in g["params"]
    }
    theirs = {p: g["lr_scale"] for g in param_groups_layer_decay(whole, layer_decay=0.5) for p in g["params"]}
    found = {key: ours[value] for key, value in network.backbone.named_parameters()}
    assert found == {key: theirs[whole.get_parameter(key)] for key in found}
    assert len(set(found.values())) > 2 and ours[network.classifier.linear.weight] == 1
