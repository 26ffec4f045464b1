import json
import runpy
import subprocess
import sys
from types import ModuleType

import nbformat
import pytest
from nbclient import NotebookClient
from toy import toy_config, write_competition

import foldwise
from foldwise import InputError
from foldwise.core.notebook_source import CannotTravel, module_text

SCRIPTS = """
# a constant's latest value
W = 1
def f(): return W
W = 7
# a local that hides a global
x = (_ for _ in ())
def f():
    x = 7
    return x
# a default
W = 7
def f(w=W): return w
W = 1
# a changed class
class CFG:
    a = 1
    b = a + 2
CFG.a = 3
CFG.c = 1
def f(): return CFG.a + CFG.b + CFG.c
# classes in a circle
class A:
    def g(self): return B.n
class B(A):
    n = 7
def f(): return A().g()
# a dataclass
from dataclasses import *
@dataclass
class C:
    n: int = 1
    m: list = field(default_factory=list)
c = C(7)
f = lambda: c.n
# an enum
import enum
class E(enum.Enum):
    A = 7
e = E.A
def f(): return e.value
# a decorator
import functools
def plus(g):
    return functools.wraps(g)(lambda: g() + N)
N = 1
@plus
@functools.cache
def f(): return 6
# a marked function
def f(): return f.n
f.n = 7
# a partial
from functools import partial
def g(a): return a
f = partial(g, 7)
# a submodule
import xml.dom.minidom
def f(): return xml.dom.minidom.Node.PROCESSING_INSTRUCTION_NODE
# arrays and sets
import numpy as np
W, S = np.array([1, 4]), [{'a', 'b'}]
def f(): return W.sum() + len(S[0])
# a table of lambdas
N = 7
T = {'a': lambda: N}
def f(): return T['a']()
# a replaced method
class A:
    def g(self): return 1
def h(self): return 7
A.g = h
def f(): return A().g()
# the later of two
def f(): return 1
if True:
    def f(): return 7
"""
CASES = dict(case.split("\n", 1) for case in SCRIPTS.split("\n# ")[1:])


@pytest.fixture
def script(tmp_path, monkeypatch):
    def run(text):
        main, path = ModuleType("__main__"), tmp_path / "script.py"
        main.__file__ = str(path)
        path.write_text(text)
        monkeypatch.setitem(sys.modules, "__main__", main)
        exec(compile(text, main.__file__, "exec"), vars(main))
        return main

    return run


@pytest.mark.parametrize("text", CASES.values(), ids=CASES)
def test_the_module_does_what_the_script_would(script, tmp_path, text):
    main = script(text)
    (saved := tmp_path / "saved.py").write_text(module_text("f", main))
    assert main.f() == 7
    vars(main).clear()
    assert runpy.run_path(str(saved))["f"]() == 7


def test_the_text_follows_the_values_and_nothing_else(script):
    text = "import torch\nW = torch.tensor([1.0, 2.0])\nL = torch.nn.CrossEntropyLoss(W)\ndef f(): return L"
    first, second = script(text), script(text)
    assert module_text("f", first) == module_text("f", second)
    second.W[0] = 3
    assert module_text("f", first) != module_text("f", second)
    exec(module_text("f", second), saved := {})
    assert saved["f"]().weight.tolist() == [3, 2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def make(n):\n    def g(): return n\n    return g\nf = make(1)", "inside the function make"),
        ("import threading\nlock = threading.Lock()\ndef f(): return lock", "lock cannot be copied"),
        ("big = bytes(6_000_000)\ndef f(): return big", "big holds over 5 MB"),
        ("exec('def f(): pass')", "not kept the source of f"),
    ],
)
def test_what_cannot_travel_is_named(script, text, words):
    with pytest.raises(CannotTravel, match=words):
        module_text("f", script(text))


def test_a_name_that_no_cell_defines(tmp_path):
    with pytest.raises(InputError, match=r'model\.name: this notebook or script defines no "absent"'):
        foldwise.train(toy_config(tmp_path, tmp_path), "model.name=__main__:absent")


CELLS = """
import numpy as np, torch, foldwise, albumentations as A
from torch import nn
class CFG:
    width = 2
# %%
CFG.width, WEIGHTS = 4, torch.tensor([1.0, 2.0, 1.0])
class Net(nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, CFG.width, 3), nn.Linear(CFG.width, num_classes)
    def forward(self, x):
        return self.head(self.conv(x).mean((2, 3)))
def loss():
    return nn.CrossEntropyLoss(WEIGHTS, reduction="none")
def optimizer(groups, lr, **_):
    return torch.optim.SGD(groups, lr)
class Mirror(A.ImageOnlyTransform):
    def apply(self, image, **_):
        return np.ascontiguousarray(image[:, ::-1])
def metric(labels, predictions):
    return 0.125
# %%
foldwise.train("toy.yaml", fold=FOLD)
"""


@pytest.mark.slow
def test_plug_ins_from_a_real_kernel_train_go_on_and_predict_in_later_processes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    config = toy_config(write_competition(tmp_path / "data", train=12, test=4, side=16), tmp_path)
    config["model"]["name"] = "__main__:Net"
    config["task"]["metric"] = {"name": "__main__:metric", "args": {"higher_is_better": True}}
    config["train"] |= {
        "epochs": 1,
        "image_size": 16,
        "loss": "__main__:loss",
        "optimizer": "__main__:optimizer",
    }
    config |= {"augment": {"transforms": ["__main__:Mirror"]}, "loader": {"workers": 1}}
    (tmp_path / "toy.yaml").write_text(json.dumps(config))
    for fold in "01":  # The second kernel must arrive at the same run.
        cells = [nbformat.v4.new_code_cell(cell) for cell in CELLS.replace("FOLD", fold).split("# %%")]
        NotebookClient(nbformat.v4.new_notebook(cells=cells), timeout=600, startup_timeout=300).execute()
    command = [sys.executable, "-m", "foldwise", "predict", "toy.yaml", "--json"]
    assert json.loads(subprocess.run(command, capture_output=True, check=True).stdout)["score"] == 0.125
    from foldwise.modeling.checkpoint import read_checkpoint

    weights, _ = read_checkpoint(next(tmp_path.rglob("model.safetensors")))
    assert (3, 4) in [tuple(tensor.shape) for tensor in weights.values()]
