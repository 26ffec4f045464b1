"""What a step's Python remembers or draws on the host. A replay runs no Python, so it would freeze that."""

import gc
import random
import sys
import warnings
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import zip_longest
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

_LIBRARIES = sys.stdlib_module_names | {"foldwise", "numpy", "timm", "torch", "torch_xla", "transformers"}
"""Their objects are looked into, but not their classes and globals."""
_PLAIN = (type(None), int, float, complex, str, bytes)
_OUTSIDE = {"time", "time_ns", "monotonic", "perf_counter", "datetime.now", "open"}

Named = tuple[str, object]


class HostState:
    """The global generators, and every value that `roots` reach through attributes, closures and globals."""

    def __init__(self, roots: Sequence[object]) -> None:
        self._seen: dict[int, object] = {}  # It keeps them alive, so that no id is used twice.
        self._values: list[Named] = []
        waiting: list[Named] = [
            *((type(root).__name__, root) for root in roots),
            ("Python's random generator", repr(random.getstate())),
            ("NumPy's random generator", np.random.get_state(legacy=False)),
            ("torch's random generator on the host", torch.get_rng_state()),
        ]
        while waiting:
            name, thing = waiting.pop()
            self._values.append((name, _value(thing)))
            if not isinstance(thing, (*_PLAIN, Tensor, np.ndarray)) and id(thing) not in self._seen:
                self._seen[id(thing)] = thing
                waiting += _parts(name, thing)
            elif isinstance(thing, Tensor):
                self._seen[id(thing)] = thing

    def first_change(self, later: "HostState") -> str | None:
        """The name of a value that differs, such as `Net.calls`."""
        pairs = zip_longest(self._values, later._values)
        return next(((new or old)[0] for old, new in pairs if old != new), None)


@contextmanager
def outside_calls() -> Iterator[list[str]]:
    """The block's calls for the time, a file or fresh entropy, which leave no mark on any object."""
    found: list[str] = []

    def note(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            name = function.__qualname__
            if name == "urandom" or (name in _OUTSIDE and not _is_library(frame.f_globals.get("__name__"))):
                found.append(name)

    earlier = sys.getprofile()
    sys.setprofile(note)
    try:
        yield found
    finally:
        sys.setprofile(earlier)


def _value(thing: object) -> object:
    if isinstance(thing, Tensor):
        if thing.device.type != "cpu" or thing.is_sparse:
            return id(thing)
        thing = thing.detach().contiguous().view(-1).view(torch.uint8).numpy()
    if isinstance(thing, np.ndarray | np.generic):
        return zlib.crc32(thing.tobytes())
    if isinstance(thing, FunctionType):
        return id(thing.__code__)
    return repr(thing) if isinstance(thing, _PLAIN) else type(thing)


def _parts(name: str, thing: Any) -> list[Named]:
    if isinstance(thing, ModuleType | CodeType | FrameType):
        return []
    if isinstance(thing, FunctionType):
        return _of_function(thing)
    if isinstance(thing, type):
        own = [kind for kind in thing.__mro__ if not _is_library(kind.__module__)]
        return [(f"{kind.__name__}.{key}", value) for kind in own for key, value in vars(kind).items()]
    parts: list[Named] = [(name, type(thing))]
    if isinstance(attributes := getattr(thing, "__dict__", {}), dict):
        parts += [(f"{type(thing).__name__}.{key}", value) for key, value in list(attributes.items())]
    if isinstance(thing, dict):
        return parts + [(name, each) for item in list(thing.items()) for each in item]
    parts += [(name, each) for each in gc.get_referents(thing) if each is not attributes]
    # Generators of numbers and iterators keep their place in C, and show it only to pickle.
    if isinstance(thing, random.Random | np.random.BitGenerator | torch.Generator | Iterator):
        with suppress(Exception), warnings.catch_warnings(action="ignore"):
            parts.append((name, thing.__reduce__()))
    return parts


def _of_function(function: FunctionType) -> list[Named]:
    code = function.__code__
    parts: list[Named] = [*zip(code.co_freevars, function.__closure__ or (), strict=True)]
    if _is_library(function.__globals__.get("__name__")):
        return parts
    own = function.__defaults__, function.__kwdefaults__, vars(function)
    parts += [(function.__qualname__, each) for each in own]
    names, scopes = _names(code), [function.__globals__]
    for scope in scopes:  # `settings.epoch` is a global of another module.
        for name in filter(scope.__contains__, names):
            parts.append((name, value := scope[name]))
            is_own = isinstance(value, ModuleType) and not _is_library(value.__name__)
            if is_own and all(vars(value) is not each for each in scopes):
                scopes.append(vars(value))
    return parts


def _names(code: CodeType) -> list[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*code.co_names, *(name for each in inner for name in _names(each))]


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES
