"""What the tests of torch_xla and TorchTPU run inside their child process."""

import gc
import math
import mmap
from contextlib import suppress
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch
from timm.models import register_model
from tiny import Tiny

from foldwise.core.errors import OutOfTime
from foldwise.inference.predict import EvalStep
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.training.trainer import train_fit


@register_model
def tiny_timm(pretrained=False, **arguments):
    """Known to timm, so that its step is replayed as any timm model's is."""
    return Tiny(**arguments)


def train(context, job, fit, replay):
    """Each job is warned afresh, on the one device that a process can open."""
    with WorkerContext(context.plan, context.heartbeat) as fresh:
        fresh.device = context.device
        fresh.device.plan = replace(context.device.plan, replay=replay)
        return train_fit(fresh, job, fit), context.device.counters()


def phases_of_a_compile(context):
    beats = []
    with WorkerContext(context.plan, Heartbeat(beats.append)) as watched:
        watched.report_compiles(context.device, every=0.001)
        for size in range(977, 1027):  # So short a compile may end before the watching thread gets a turn.
            step = context.device.compile(lambda inputs: inputs["x"].sort().values.exp(), list, pure=False)
            step({"x": context.device.put(np.ones(size, np.float32))})
            if beats:
                break
    return {beat.phase for beat in beats if beat.timeout == "compile"}


def shares(context, array):
    import torch_xla.distributed.spmd as spmd

    shards = spmd.XLAShardedTensor(context.device.put_rows(array)).local_shards
    return {shard.shard_device: shard.data.numpy() for shard in shards}


def after_overwriting(context, shape):
    """What the cores hold of a batch of ones, whose buffer a loader worker fills again at once."""
    device, held = context.device, set()
    # On a page's edge, as the loader's is: a runtime would borrow only memory that is aligned.
    buffer = np.ndarray(shape, np.uint8, mmap.mmap(-1, math.prod(shape)))
    for put in filter(None, (device.put_rows, device.put_rows_in_thread)):
        buffer[:] = 1
        on_device = put(buffer)
        buffer[:] = 2
        rows = device.get_rows(on_device)
        held |= {int(rows.min()), int(rows.max())}
    return sorted(held)


def train_as_a_tpu(context, job, fit):
    """With the choices that are made for a TPU: XLA's own BatchNorm."""
    plan = context.device.plan
    context.device.plan = replace(plan, kind="tpu")
    try:
        return train_fit(context, job, fit)
    finally:
        context.device.plan = plan


def train_uncompiled(context, job, fit):
    """With device.compile=false on TorchTPU, where no step may become one program."""
    from foldwise.device import torch_tpu_replay

    plan = replace(context.device.plan, compile=False)
    with patch.object(context.device, "plan", plan), patch.object(torch_tpu_replay, "_Program", None):
        return train_fit(context, job, fit)


def products(context):
    """The lines of a graph that convolve or multiply matrices."""
    import torch_xla

    x = context.device.put(np.ones((1, 1, 4, 4), np.float32))
    graph = torch_xla._XLAC._get_xla_tensors_hlo([torch.conv2d(x @ x, x)])
    return [line for line in graph.splitlines() if " dot(" in line or " convolution(" in line]


def bytes_held(context):
    """Of every tensor on the device that Python still knows."""
    found = (thing for thing in gc.get_objects() if issubclass(type(thing), torch.Tensor))
    return sum(tensor.nbytes for tensor in found if tensor.device.type == context.device.target.type)


def train_until(context, job, fit, title):
    """Stop, with everything saved, after the first step under this title."""
    heartbeat = Heartbeat(lambda beat: setattr(heartbeat, "asked_to_stop", title in beat.title))
    with WorkerContext(context.plan, heartbeat) as fresh, suppress(OutOfTime):
        fresh.device = context.device
        train_fit(fresh, job, fit)


def predict_flips(context, checkpoint, images):
    context.device.reset_counters()
    model = EvalStep.load(checkpoint, context.device)
    return model.finish(model.start(images, range(8), None)), context.device.counters().compiles


def dropout_on_torch_tpu(context):
    """The programs that a replayed step asks the cache for, and its draws under seeds 1, 1 and 2."""
    device, draws = context.device, []
    step = device.compile(lambda inputs: torch.dropout(inputs["x"], 0.5, True).exp(), list, pure=True)
    for seed in (1, 1, 2):
        device.seed(seed)
        inputs, before = {"x": device.put(np.ones(64, np.float32))}, torch.tpu._get_cache_requests()
        draws.append(device.get_rows(step(inputs)).tolist())
    return torch.tpu._get_cache_requests() - before, *draws
