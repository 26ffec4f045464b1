"""YAML as people mean it, and of a size that is safe to read."""

import re
from typing import Any

import yaml

from foldwise.core.errors import InputError

MOST_BYTES = 2_000_000
"""Of a config, both as it is and with its aliases written out."""
_MOST_LEVELS = 40
_BYTES_A_VALUE = 8


class _TooLarge(yaml.MarkedYAMLError):
    pass


class _Loader(yaml.SafeLoader):
    """YAML 1.2's numbers (1e-3 is one; 00123, 1_2 and 12:30 are text), and no key given twice."""

    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._level = self._bytes = 0
        self._extents: dict[yaml.Node, tuple[int, int]] = {}
        """The bytes and levels of each finished node, which an alias to it adds again."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark, before = self.peek_event().start_mark, self._bytes
        if self._level >= _MOST_LEVELS:
            raise _TooLarge(problem=f"it nests more than {_MOST_LEVELS} levels deep", problem_mark=mark)
        is_alias = self.check_event(yaml.AliasEvent)
        self._level += 1
        node: Any = super().compose_node(parent, index)
        self._level -= 1
        if is_alias and node not in self._extents:
            raise _TooLarge(problem="an alias stands inside the value that it names", problem_mark=mark)
        if is_alias:
            self._bytes += self._extents[node][0]
        else:
            is_text = isinstance(node, yaml.ScalarNode)
            self._bytes += _BYTES_A_VALUE + is_text * len(node.value)
            items = () if is_text else node.value
            inner = [self._extents[item[1] if isinstance(item, tuple) else item][1] for item in items]
            self._extents[node] = self._bytes - before, 1 + max(inner, default=0)
        if self._bytes > MOST_BYTES or self._level + self._extents[node][1] > _MOST_LEVELS:
            limits = f"{MOST_BYTES // 10**6} MB or {_MOST_LEVELS} levels"
            raise _TooLarge(problem=f"with its aliases written out, it exceeds {limits}", problem_mark=mark)
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                problem = f'"{key.value}" is given twice'
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """It quotes any text that either `_Loader` or plain YAML would take for something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True


# Dates stay text, and so do yes, no, on and off, which may be labels. A key that wants a flag accepts them.
_Loader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}
for _tag, _pattern in {
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9]\d*)",
    "float": r"[-+]?((\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
}.items():
    for _side in (_Loader, _Dumper):
        _side.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def dump_yaml(tree: Any) -> str:
    return yaml.dump(tree, Dumper=_Dumper, sort_keys=False, allow_unicode=True, default_flow_style=None)


def parse_yaml(text: str | bytes, source: str) -> Any:
    if len(text) > MOST_BYTES:
        raise InputError(f"{source} is larger than {MOST_BYTES // 10**6} MB.", "Check that it is a config.")
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "Write `key: value`, indent with spaces and not tabs, and close every bracket and quote."
        if isinstance(error, _TooLarge):
            remedy = "Write the values out plainly, or keep large ones in a file that a plug-in reads."
        raise InputError(f"{source}{line}: {error.problem!s:.200}.", remedy) from error
    except (ValueError, KeyError, AttributeError) as error:  # A tag such as !!int, on text that is none.
        raise InputError(
            f"{source} holds a value that cannot be read ({error!s:.200}).", "Correct it."
        ) from error
    except yaml.YAMLError as error:
        raise InputError(f"{source} is not UTF-8 or UTF-16 text.", "Save it as UTF-8.") from error
