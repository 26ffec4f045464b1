"""What the XLA tests run inside their child process."""

from dataclasses import replace

import numpy as np
from timm.models import register_model
from tiny import Tiny

from foldwise.engine.loop import train_fit
from foldwise.engine.preflight import preflight
from foldwise.engine.pulse import Pulse
from foldwise.engine.workshop import Workshop


@register_model
def tiny_timm(pretrained=False, **arguments):
    """Known to timm, so that its step is replayed as any timm model's is."""
    return Tiny(**arguments)


def train(shop, job, fit):
    """Each job gets its own loader, on the one device that a process can open."""
    with Workshop(shop.plan, shop.pulse) as fresh:
        fresh.device = shop.device
        fresh.device.plan = replace(shop.device.plan, replay=job.config.device.replay)
        return train_fit(fresh, job, fit), shop.device.counters()


def phases_of_a_compile(shop):
    beats = []
    with Workshop(shop.plan, Pulse(beats.append)) as watched:
        watched.report_compiles(shop.device, every=0.001)
        step = shop.device.compile(lambda inputs: inputs["x"].sort().values.cumsum(0), list, pure=False)
        step({"x": shop.device.put(np.ones(977, np.float32))})
    return {beat.phase for beat in beats if beat.patience == "compile"}


def shares(shop, array):
    import torch_xla.distributed.spmd as spmd

    shards = spmd.XLAShardedTensor(shop.device.put_rows(array)).local_shards
    return {shard.shard_device: shard.data.numpy() for shard in shards}


def after_overwriting(shop, shape):
    """What the cores hold of a batch of ones, whose buffer a loader worker fills again at once."""
    buffer = np.ones(shape, np.uint8)
    on_device = shop.device.put_rows(buffer)
    buffer[:] = 2
    return np.unique(shop.device.get_rows(on_device)).tolist()


def train_as_a_tpu(shop, job, fit):
    """With the choices that are made for a TPU: XLA's own BatchNorm, and a compile cache on disk."""
    shop.device.plan = replace(shop.device.plan, kind="tpu")
    preflight(shop, job.config, job.competition, 1)
    return train_fit(shop, job, fit)
