"""Layers whose Python does something new now and then, mostly long after the first steps."""

import itertools
import os
import random
import time

import numpy as np
import torch
from torch import nn

CALLS = 0
SETTINGS = {"epoch": 0}
"""A logger could keep this up to date."""


class Sound(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("seen", torch.zeros(4))
        self.table, self.calls, self.epoch = None, 0, 0
        self.own, self.count, self.host = np.random.default_rng(0), itertools.count(), torch.zeros(())
        self.cycle = (n for n in range(99))

    def forward(self, x):
        self.seen += x
        return (nn.functional.dropout(x, 0.5) + self.seen) * self.factor(x)

    def factor(self, x):
        return torch.tensor([2.0, 3, 4, 5]).to(x.device)


class Caches(Sound):
    def factor(self, x):
        if self.table is None:
            self.table = torch.arange(4, device=x.device) * 2.0
        return self.table


class CountsEpochs(Sound):
    def train(self, mode=True):
        self.epoch += mode
        return super().train(mode)

    def factor(self, x):
        return 1.5 + self.epoch


class IsToldTheEpoch(Sound):
    def factor(self, x):
        return 2.0 if SETTINGS["epoch"] < 2 else 3.0


class ReadsAVariable(Sound):
    def factor(self, x):
        return 1.5 + int(os.environ["HABIT_STEP"])


def _late(name, is_due):
    return type(name, (Sound,), {"factor": lambda self, x: 3.0 if is_due(self) else 2.0})


def _attribute(self):
    self.calls += 1
    return self.calls > 8


def _global(self):
    global CALLS
    CALLS += 1
    return CALLS > 8


def _of_class(self):
    type(self).shared = getattr(type(self), "shared", 0) + 1
    return type(self).shared > 8


def _closure():
    seen = []
    return lambda self: seen.append(None) or len(seen) > 8


def make(name):
    """Afresh, with no count left from an earlier one."""
    global CALLS
    CALLS = 0
    late = {
        "attribute": _attribute,
        "global": _global,
        "class": _of_class,
        "closure": _closure(),
        "itertools": lambda self: next(self.count) > 8,
        "generator": lambda self: next(self.cycle) > 8,
        "host tensor": lambda self: self.host.add_(1) > 8,
        "random": lambda self: random.random() < 0.2,
        "numpy": lambda self: np.random.rand() < 0.2,
        "torch": lambda self: torch.rand(()) < 0.2,
        "own generator": lambda self: self.own.random() < 0.2,
        "entropy": lambda self: np.random.default_rng().random() < 0,
        "clock": lambda self: time.time() < 0,
    }
    return _late("Late", late[name])() if name in late else globals()[name]()


class InPlace(torch.optim.Optimizer):
    """Sound with a number as its rate. It would halve a tensor once for every parameter."""

    def __init__(self, groups, lr):
        super().__init__(groups, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                rate = group["lr"]
                rate /= 2
                parameter -= rate * parameter.grad
