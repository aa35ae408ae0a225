"""A YAML file as plain data that remembers where each value was written, so that errors can point there."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from tailfault.errors import BadInput
from tailfault.workloads.files import InputFile

MAX_BYTES = 250_000
MAX_DEPTH = 30
MAX_VALUES = 50_000

Keys = tuple[str | int, ...]

_STANDARD_TAG = "tag:yaml.org,2002:"
_HINTS = {
    "'\\t'": "indent with spaces, not tabs",
    "mapping values are not allowed": "check the indentation, and quote any value that holds ': '",
    "another document": "keep one scenario in a file",
}


class Place(NamedTuple):
    file: Path
    line: int


@dataclass(frozen=True)
class Document:
    """A value, the keys that lead to it, and the places of everything in and around it."""

    data: Any
    keys: Keys
    places: Mapping[Keys, Place]

    def __getitem__(self, key: str | int) -> "Document":
        return Document(self.data[key], (*self.keys, key), self.places)

    def place(self, *keys: str | int) -> Place:
        """Where the value is, or else the nearest one around it that was written."""
        full = self._written(keys)
        return next(self.places[full[:end]] for end in range(len(full), -1, -1) if full[:end] in self.places)

    def complaint(self, message: str, *keys: str | int) -> str:
        file, line = self.place(*keys)
        name = "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in self._written(keys))
        return f"{file}:{line}: {name.removeprefix('.')}{': ' if name else ''}{message}"

    def error(self, message: str, *keys: str | int) -> BadInput:
        return BadInput(self.complaint(message, *keys))

    def _written(self, keys: Keys) -> Keys:
        """The whole way there, less the position in a list of one that was written without brackets."""
        full = self.keys
        for key in keys:
            if key != 0 or (*full, key) in self.places:
                full = (*full, key)
        return full

    def over(self, base: "Document") -> "Document":
        """This mapping's keys, and those of `base` that it leaves out."""
        return Document({**base.data, **self.data}, self.keys, {**base.places, **self.places})


def read_document(path: Path, keys: Keys = ()) -> Document:
    """`keys` say where in the scenario the file's content belongs."""
    text = InputFile.at(path, MAX_BYTES).read_as_utf8().decode()
    yaml = YAML(typ="safe", pure=True)
    try:
        root = yaml.compose(text)
    except MarkedYAMLError as error:
        if "\u00a0" in text:  # as pasted from a web page
            line = text.count("\n", 0, text.index("\u00a0")) + 1
            raise BadInput(f"{path}:{line}: this has a no-break space; type a plain one instead") from error
        raise BadInput(_syntax_error(path, error)) from error
    except YAMLError as error:
        line = text.count("\n", 0, getattr(error, "position", 0)) + 1
        raise BadInput(f"{path}:{line}: this is not YAML: {str(error).splitlines()[0]}") from error
    except RecursionError:
        raise BadInput(f"{path}:1: nested deeper than the limit of {MAX_DEPTH}") from None
    if not isinstance(root, MappingNode):
        raise BadInput(f"{path}:1: holds no `key: value` settings; `tailfault init` writes an example")
    reader = _Reader(path, yaml)
    reader.places[keys] = Place(path, root.start_mark.line + 1)
    return Document(reader.value(root, keys, 0), keys, reader.places)


def _syntax_error(path: Path, error: MarkedYAMLError) -> str:
    problem = str(error.problem)
    hint = next((hint for sign, hint in _HINTS.items() if sign in problem), None)
    if hint is None and error.context_mark is not None:
        hint = f"look at what begins on line {error.context_mark.line + 1}"
    line = error.problem_mark.line + 1 if error.problem_mark else 1
    return f"{path}:{line}: this is not valid YAML: {problem}" + (f"; {hint}" if hint else "")


class _Reader:
    """Walks the nodes itself, so that aliases can neither loop nor multiply without bound."""

    def __init__(self, path: Path, yaml: YAML) -> None:
        self.places: dict[Keys, Place] = {}
        self._path = path
        self._yaml = yaml
        self._values = 0

    def value(self, node: Node, keys: Keys, depth: int) -> Any:
        self._values += 1
        if depth > MAX_DEPTH or self._values > MAX_VALUES:
            raise self._error(node, f"past the limit of {MAX_VALUES:,} values nested {MAX_DEPTH} deep")
        if isinstance(node, ScalarNode):
            return self._scalar(node)
        if isinstance(node, MappingNode):
            return self._mapping(node, keys, depth)
        for position, item in enumerate(node.value):
            self.places[(*keys, position)] = Place(self._path, item.start_mark.line + 1)
        return [self.value(item, (*keys, position), depth + 1) for position, item in enumerate(node.value)]

    def _scalar(self, node: ScalarNode) -> Any:
        kind = str(node.tag).removeprefix(_STANDARD_TAG)
        if kind in ("str", "timestamp", "value", "merge"):
            return node.value
        if kind in ("int", "float", "bool", "null"):
            try:
                return self._yaml.constructor.construct_object(node)
            except (ValueError, KeyError):
                raise self._error(node, f"this is not a usable {kind}") from None
        raise self._error(node, f"the tag {kind} means nothing here; quote the value")

    def _mapping(self, node: MappingNode, keys: Keys, depth: int) -> dict[str, Any]:
        inherited: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key_node, value_node in sorted(node.value, key=lambda pair: not _is_merge(pair[0])):
            if _is_merge(key_node):
                bases = [value_node] if isinstance(value_node, MappingNode) else value_node.value
                if not bases or not all(isinstance(base, MappingNode) for base in bases):
                    raise self._error(key_node, "<< takes a mapping, such as <<: *defaults")
                for base in reversed(bases):
                    inherited |= self.value(base, keys, depth + 1)
                continue
            if not isinstance(key_node, ScalarNode):
                raise self._error(key_node, "a key must be plain text; quote a value that starts with { or [")
            key = key_node.value
            if key in own:
                first = self.places[(*keys, key)].line
                raise self._error(key_node, f'"{key}" is given twice, first on line {first}; keep one')
            self.places[(*keys, key)] = Place(self._path, key_node.start_mark.line + 1)
            own[key] = self.value(value_node, (*keys, key), depth + 1)
        return inherited | own

    def _error(self, node: Node, message: str) -> BadInput:
        return BadInput(f"{self._path}:{node.start_mark.line + 1}: {message}")


def _is_merge(key_node: Node) -> bool:
    return str(key_node.tag) == f"{_STANDARD_TAG}merge"
