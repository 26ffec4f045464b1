"""What XLA's CPU compiler makes of the step with its small tensors in stacks, and without."""

import os
import re
from collections import Counter
from typing import NamedTuple

import pytest
from workbench import job_for, tiny_config

from foldwise.device.plan import choose
from foldwise.runtime.pool import WorkerPool

COLLECTIVE = re.compile(r" (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\(")


class Compiled(NamedTuple):
    traced: str
    optimized: str
    buffers: str

    @property
    def outputs(self):
        return len(re.findall(r"\w+\[[\d,]*\]", self.optimized.partition("\n")[0].partition(")->")[2]))

    @property
    def aliases(self):
        return [int(slot) for slot in re.findall(r"\((\d+), \{\}, may-alias\)", self.optimized)]

    @property
    def bytes(self):
        return sum(map(int, re.findall(r"^allocation \d+: size (\d+)", self.buffers, re.M)))


@pytest.fixture(scope="module")
def compile_step(toy_root, tmp_path_factory, worker_device):
    work = tmp_path_factory.mktemp("graphs")

    def compile_step(name, *overrides, stacked=True):
        job = job_for(tiny_config(toy_root, work, f"name={name}", "augment.transforms=[]", *overrides))
        pool.call("replay_probes:take_steps", job, stacked)
        last = max(work.glob("hlo/*.before_optimizations.txt")).name.removesuffix("before_optimizations.txt")
        ends = "before_optimizations", "*after_optimizations", "*buffer-assignment"
        return job, pool, Compiled(*(next(work.glob(f"hlo/{last}{end}.txt")).read_text() for end in ends))

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(
            "XLA_FLAGS", f"{os.environ['XLA_FLAGS']} --xla_dump_to={work}/hlo --xla_dump_hlo_as_text"
        )
        with WorkerPool(choose(worker_device), worker_device, work / "train.log") as pool:
            yield compile_step


@pytest.mark.slow
def test_stacks_add_no_collective_and_next_to_no_memory_and_are_updated_in_place(compile_step):
    recipe = "model.name=test_resnet", "train={image_size: 64, batch_size: 64, ema: 0.9}"
    loose, stacked = (compile_step(f"stacked {on}", *recipe, stacked=on)[2] for on in (False, True))
    assert stacked.outputs < loose.outputs / 2
    assert (len(stacked.aliases), len(loose.aliases)) == (stacked.outputs, loose.outputs)
    collectives = Counter(COLLECTIVE.findall(stacked.optimized))
    assert list(collectives) == ["all-reduce"] and collectives <= Counter(COLLECTIVE.findall(loose.optimized))
    assert stacked.bytes <= 1.05 * loose.bytes  # A second copy of the state would be a quarter more.


def test_the_doctor_exports_the_graph_that_runs(compile_step):
    def operations(hlo):
        return Counter(re.findall(r" = (\w+\[[\d,]*\])\S* ([\w-]+)\(", hlo))

    recipe = "model={name: 'tiny:Tiny', args: {batchnorm: false}}", "train={optimizer: sgd, ema: 0.9}"
    job, pool, real = compile_step("exported", *recipe)
    hlo, donated = pool.call("replay_probes:exported", job)
    assert operations(hlo) == operations(real.traced)
    assert donated == sorted(real.aliases) != []
