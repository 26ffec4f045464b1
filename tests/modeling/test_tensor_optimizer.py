import pytest
import torch

from foldwise.config.training import TrainConfig
from foldwise.modeling.optimizers import build_optimizer
from foldwise.modeling.tensor_optimizer import with_tensors


def adapted(name):
    train = TrainConfig(optimizer=name)
    parameters = [torch.zeros(shape, requires_grad=True) for shape in [(3,), (20, 20), (4, 3, 3, 3)]]
    groups = [{"params": parameters, "lr": 0.1, "full_lr": 0.1, "weight_decay": 0.01}]
    return with_tensors(build_optimizer(groups, train), train, torch.clone)


@pytest.mark.parametrize(
    "name",
    ["sgd", "momentum", "nesterov", "sgdw", "rmsproptf", "lamb", "lars", "lion", "adafactor", "adagrad"],
)
def test_a_common_optimizer_takes_its_rate_and_its_count_as_tensors(name):
    assert adapted(name)


@pytest.mark.parametrize("name", ["adamp", "torch.optim:RAdam", "habits:InPlace"])
def test_one_that_branches_on_them_or_would_differ_keeps_its_numbers(name):
    assert adapted(name) is None
