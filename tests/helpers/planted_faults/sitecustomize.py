"""On PYTHONPATH, this plants the faults that FAULTS lists in every worker, for the self-test to find."""

import os
import sys


def lost_core():
    from foldwise.device.xla import XlaDevice

    put_rows = XlaDevice.put_rows
    XlaDevice.put_rows = lambda self, array: put_rows(self, array[[0] * len(array)])


def frozen_statistics():
    """What TorchTPU 0.2.0 does."""
    from foldwise.device.batch_norm import SpreadBatchNorm

    norm = SpreadBatchNorm._batch_norm

    def on_copies(self, x, mean, variance, **others):
        return norm(self, x, mean.clone(), variance.clone(), **others)

    SpreadBatchNorm._batch_norm = on_copies


def endless_compiles():
    from foldwise.training.state import TrainState

    reset, sizes = TrainState.reset_loss, iter(range(100, 1000))

    def and_compile(self, *arguments):
        import numpy as np

        reset(self, *arguments)
        self._device.put(np.ones(next(sizes), np.float32)).exp().cpu()

    TrainState.reset_loss = and_compile


def wrong_products():
    import torch

    torch.Tensor.__matmul__ = lambda a, b: 1.1 * torch.matmul(a, b)


def forgotten_optimizer():
    from foldwise.training import state

    state.load_optimizer_state = lambda *_: None


def stale_inputs():
    from foldwise.device.xla_graph import Graph

    run = Graph.run
    Graph.run = lambda self, inputs: run(self, vars(self).setdefault("first", inputs))


def halved_gradients_by_core():
    from foldwise.device.xla import XlaDevice

    XlaDevice.backward = lambda self, loss, **_: (loss / (2 if self.cores == 1 else 1)).backward()


def leaky_error():
    import foldwise.device

    def refuse(plan):
        raise RuntimeError(f"rejected {os.environ['KAGGLE_KEY']} in {os.environ['HOME']}/keys\n# <b>")

    foldwise.device.open_device = refuse


if "foldwise.runtime.worker" in sys.orig_argv:
    sys.path[:0] = os.environ["PYTHONPATH"].split(os.pathsep)
    for fault in os.environ["FAULTS"].split():
        globals()[fault]()
