"""On PYTHONPATH, this gives TorchTPU's real "tpu" device CPU_CHIPS chips, which .ci/on-stack makes CPUs.

Two things stand in: the scan of the PCI bus, and the link between chips, for which gloo carries the sums.
"""

import importlib.abc
import importlib.util
import os
import sys

CHIPS = int(os.environ.get("CPU_CHIPS", 1))


def _count_for_foldwise(module):
    module.tpu_chips = lambda: CHIPS


def _count_for_torch_tpu(module):
    module._scan_pci_tpus = lambda: (CHIPS, {1: "1,1,1", 2: "1,2,1"})


def _link_over_gloo(module):
    import torch
    import torch.distributed as dist

    torch.backends.cuda.enable_flash_sdp(False)  # Its kernel exists only on a chip.
    start, reduce = dist.init_process_group, dist.all_reduce

    def init_process_group(backend, *args, **kwargs):
        assert backend == "tpu_dist" and "," in os.environ["TORCH_TPU_SLICEBUILDER_ADDRESSES"]
        start("gloo", *args, **kwargs)
        for name in ("RANK", "LOCAL_RANK", "WORLD_SIZE"):  # The plugin cannot run a program of several ranks.
            del os.environ[name]

    def all_reduce(tensor, *args, **kwargs):
        with torch._C.DisableTorchFunction():
            reduce(on_host := tensor.cpu(), *args, **kwargs)
            tensor.copy_(on_host)

    dist.init_process_group, dist.all_reduce = init_process_group, all_reduce


PATCHES = {
    "foldwise.device.hardware": _count_for_foldwise,
    "torch_tpu._internal.utils.hardware": _count_for_torch_tpu,
    "foldwise.device.torch_tpu": _link_over_gloo,
}


class PatchOnImport(importlib.abc.MetaPathFinder):
    """Importing these here would put torch in the parent process."""

    def find_spec(self, name, path, target=None):
        if not (patch := PATCHES.pop(name, None)):
            return None
        spec = importlib.util.find_spec(name)
        run = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (run(module), patch(module))
        return spec


sys.meta_path.insert(0, PatchOnImport())
