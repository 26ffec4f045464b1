"""Something defined in a notebook or script, written out as a module that any process can import.

Functions and classes travel as their source, which outlives a version of Python where bytecode does not.
The variables that they read travel as the values that they have now.
"""

import ast
import dataclasses
import dis
import enum
import inspect
import io
import linecache
import math
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

_MOST_BYTES = 5_000_000
_HEADER = '"""Written by foldwise, from a notebook."""\n\nfrom __future__ import annotations'
_THAW = """def _thaw(data):
    import io, pickle

    class Reader(pickle.Unpickler):
        def persistent_load(self, code):
            return eval(code, globals())

    return Reader(io.BytesIO(bytes.fromhex(data))).load()"""

_Definition = ast.FunctionDef | ast.ClassDef | ast.Lambda


class CannotTravel(Exception):
    """Says which name, and why."""


def module_text(name: str, main: ModuleType) -> str:
    """A module that holds `name` and all that it needs. The same definitions give the same text."""
    writer = _Writer(main)
    try:
        writer.need(name)
    except RecursionError:
        raise CannotTravel(f"{name} is defined in terms of itself") from None
    return "\n\n\n".join([_HEADER, *writer.statements]) + "\n"


class _Writer:
    def __init__(self, main: ModuleType) -> None:
        self._main, self._namespace = main, vars(main)
        self._bound: set[str] = set()
        self.statements: dict[str, None] = {}
        """In the order in which they must run."""

    def need(self, name: str) -> None:
        if name in self._bound or name not in self._namespace or name.startswith("__"):
            return
        value = self._namespace[name]
        if isinstance(value, ModuleType):
            code = f"import {name}" if value.__name__ == name else f"import {value.__name__} as {name}"
        elif _is_own(value) and value.__qualname__ == name:
            code = ast.unparse(self._definition(value))
            is_bare = inspect.isfunction(value) and not hasattr(value, "__wrapped__")
            for key, mark in vars(value).items() if is_bare else ():
                code += f"\n{name}.{key} = {self._expression(mark, f'{name}.{key}')}"
        else:
            code = f"{name} = {self._expression(value, name)}"
        self._add(name, code)

    def _add(self, name: str, code: str) -> None:
        """What runs as the statement does comes before it. What its functions will read may follow."""
        reads = list(_globals_read(compile(code, name, "exec")))
        for other, is_at_once in reads:
            if is_at_once and other != name:
                self.need(other)
        self._import_submodules(code)
        if name not in self._bound:
            self._bound.add(name)
            self.statements[code] = None
        for other, _ in reads:
            self.need(other)

    def _import_submodules(self, code: str) -> None:
        """`import PIL` alone would not give PIL.Image."""
        for node in ast.walk(ast.parse(code)):
            root, _, rest = ast.unparse(node).partition(".") if isinstance(node, ast.Attribute) else ("",) * 3
            module = self._namespace.get(root)
            if isinstance(module, ModuleType) and (full := f"{module.__name__}.{rest}") in sys.modules:
                self._module(full)

    def _module(self, name: str) -> str:
        """Import it without binding a name that the notebook may use for something else."""
        self.statements[f"__import__({name!r})"] = None
        return f"__import__('sys').modules[{name!r}]"

    def _expression(self, value: Any, name: str) -> str:
        if reference := self._reference(value, name):
            return reference
        if _is_literal(value) and len(text := repr(value)) < _MOST_BYTES:
            return text
        try:
            _Pickler(buffer := io.BytesIO(), partial(self._needed_reference, name=name)).dump(value)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise CannotTravel(f"{name} cannot be copied ({error})") from error
        if buffer.tell() > _MOST_BYTES:
            raise CannotTravel(f"{name} holds over {_MOST_BYTES // 10**6} MB")
        self.statements[_THAW] = None
        return f"_thaw({buffer.getvalue().hex()!r})"

    def _needed_reference(self, value: Any, name: str) -> str | None:
        code = self._reference(value, name)
        for other, _ in _globals_read(compile(code or "", name, "exec")):
            if other != name:
                self.need(other)
        return code

    def _reference(self, value: Any, name: str) -> str | None:
        """Code for what pickle cannot carry, or not as the same bytes each time."""
        if isinstance(value, ModuleType):
            return self._module(value.__name__)
        if type(value) in (set, frozenset):
            items = sorted(self._expression(item, name) for item in value)
            return f"{type(value).__name__}([{', '.join(items)}])"
        if not _is_own(value):
            return self._module(value.__module__) + f".{value.__qualname__}" if _is_imported(value) else None
        if value.__qualname__.endswith("<lambda>") and not value.__closure__:
            return f"({ast.unparse(self._definition(value))})"
        if "<locals>" in value.__qualname__:
            raise CannotTravel(f"{name} was made inside the function {value.__qualname__.partition('.')[0]}")
        if _follow(self._main, value.__qualname__) is not value:
            raise CannotTravel(f"{name} uses an earlier definition of {value.__qualname__}")
        return value.__qualname__

    def _definition(self, value: Any) -> _Definition:
        """Its source, with the values that it has now, as after `CFG.width = 64` in a later cell."""
        node = self._find(value)
        if not isinstance(node, ast.ClassDef):
            self._update_defaults(node, value)
        elif not issubclass(value, enum.Enum):
            self._update_members(node, value)
        return node

    def _update_members(self, node: ast.ClassDef, kind: type) -> None:
        members = {name: member for name, member in vars(kind).items() if _is_assigned(kind, name, member)}
        for field in dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ():
            if members.get(field.name) is field.default:
                members.pop(field.name, None)
        for statement in node.body:
            match statement:
                case ast.FunctionDef(name=name) if name not in members:
                    self._update_defaults(statement, vars(kind).get(name))
                case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(ast.Name(name)) if name in members:
                    statement.value = self._parsed(members.pop(name), f"{kind.__name__}.{name}")
        for name, member in members.items():
            node.body += ast.parse(f"{name} = {self._expression(member, f'{kind.__name__}.{name}')}").body

    def _update_defaults(self, node: ast.FunctionDef | ast.Lambda, function: Any) -> None:
        defaults = getattr(inspect.unwrap(function), "__defaults__", None) or ()
        if len(defaults) == len(node.args.defaults):
            node.args.defaults = [self._parsed(each, "an argument's default") for each in defaults]

    def _parsed(self, value: Any, name: str) -> ast.expr:
        return ast.parse(self._expression(value, name), mode="eval").body

    def _find(self, value: Any) -> _Definition:
        """A function knows its cell and line, and a class those of its methods. Else the latest counts."""
        members = vars(value).values() if isinstance(value, type) else [inspect.unwrap(value)]
        functions = [inspect.unwrap(member) for member in members if isinstance(member, FunctionType)]
        prefix = f"{value.__qualname__}."
        codes = [f.__code__ for f in functions if f"{f.__code__.co_qualname}.".startswith(prefix)]
        texts = ["".join(linecache.getlines(code.co_filename)) for code in codes[:1]]
        line = codes[0].co_firstlineno if any(texts) else None
        for text in texts if line else self._cells():
            with suppress(SyntaxError):
                nodes = (node for node in ast.walk(ast.parse(text)) if isinstance(node, _Definition))
                found = [node for node in nodes if _defines(node, value.__name__, line)]
                if len(found) > 1 and value.__name__ == "<lambda>":
                    raise CannotTravel(f"two lambdas share line {line} of a cell")
                if found:
                    return max(found, key=lambda node: node.lineno)
        raise CannotTravel(f"Python has not kept the source of {value.__qualname__}")

    def _cells(self) -> list[str]:
        """The latest first. A script is one cell."""
        script = "".join(linecache.getlines(self._namespace.get("__file__") or ""))
        return [*reversed(self._namespace.get("_ih", ())), script]


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, reference: Any) -> None:
        super().__init__(file, protocol=4)
        self._reference = reference

    def persistent_id(self, value: Any) -> str | None:
        return self._reference(value)

    def reducer_override(self, value: Any) -> Any:
        """torch's own pickle of a tensor holds its address in memory."""
        if (torch := sys.modules.get("torch")) and type(value) is torch.Tensor:
            rebuild = partial(torch.tensor, dtype=value.dtype, device=value.device.type)
            host = value.detach().cpu()
            return rebuild, ((host.float() if host.dtype == torch.bfloat16 else host).numpy(),)
        return NotImplemented


def _is_literal(value: Any) -> bool:
    if type(value) in (tuple, list, dict):
        return all(map(_is_literal, value.items() if type(value) is dict else value))
    return math.isfinite(value) if type(value) is float else type(value) in (bool, int, str, type(None))


def _is_own(value: Any) -> bool:
    is_definition = isinstance(value, type) or (callable(value) and inspect.isfunction(inspect.unwrap(value)))
    return is_definition and value.__module__ == "__main__"


def _is_assigned(kind: type, name: str, member: Any) -> bool:
    """Whether a class's member is a value or a borrowed function, and not a `def` or Python's own."""
    if isinstance(member, FunctionType | type):
        return not name.startswith("__") and not member.__qualname__.startswith(f"{kind.__qualname__}.")
    return not name.startswith("_") and not hasattr(type(member), "__get__")


def _is_imported(value: Any) -> bool:
    """Whether it is a library's function or class that its name leads back to."""
    if not isinstance(value, type | FunctionType):
        return False
    return _follow(sys.modules.get(value.__module__), value.__qualname__) is value


def _follow(start: Any, dotted: str) -> Any:
    for name in dotted.split("."):
        start = getattr(start, name, None)
    return start


def _defines(node: _Definition, name: str, line: int | None) -> bool:
    if getattr(node, "name", "<lambda>") != name:
        return False
    first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
    last = node.end_lineno or first if isinstance(node, ast.ClassDef) else first
    return line is None or first <= line <= last


def _globals_read(code: CodeType, is_at_once: bool = True) -> Iterator[tuple[str, bool]]:
    """Each name, and whether it is read as the statement runs or only when a function is called."""
    own = set()
    for step in dis.get_instructions(code):
        if step.opname == "STORE_NAME":
            own.add(step.argval)
        elif step.opname in ("LOAD_NAME", "LOAD_GLOBAL") and step.argval not in own:
            yield step.argval, is_at_once
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            is_comprehension = inner.co_name.endswith(("comp>", "expr>"))
            is_function = inner.co_flags & inspect.CO_OPTIMIZED and not is_comprehension
            yield from _globals_read(inner, is_at_once and not is_function)
