"""What the XLA tests run inside their child process."""

from dataclasses import replace

import numpy as np
from timm.models import register_model
from tiny import Tiny

from foldwise.runtime.context import WorkerContext
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.training.preflight import preflight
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
        step = context.device.compile(lambda inputs: inputs["x"].sort().values.cumsum(0), list, pure=False)
        step({"x": context.device.put(np.ones(977, np.float32))})
    return {beat.phase for beat in beats if beat.timeout == "compile"}


def shares(context, array):
    import torch_xla.distributed.spmd as spmd

    shards = spmd.XLAShardedTensor(context.device.put_rows(array)).local_shards
    return {shard.shard_device: shard.data.numpy() for shard in shards}


def after_overwriting(context, shape):
    """What the cores hold of a batch of ones, whose buffer a loader worker fills again at once."""
    buffer = np.ones(shape, np.uint8)
    on_device = context.device.put_rows(buffer)
    buffer[:] = 2
    return np.unique(context.device.get_rows(on_device)).tolist()


def train_as_a_tpu(context, job, fit):
    """With the choices that are made for a TPU: XLA's own BatchNorm, and a compile cache on disk."""
    context.device.plan = replace(context.device.plan, kind="tpu")
    preflight(context, job.recipe, job.competition, 1, job.cache)
    return train_fit(context, job, fit)
