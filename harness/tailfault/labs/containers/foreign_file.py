"""Another tool's YAML file. Only what is asked for is read, and a complaint names its line."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from tailfault.errors import BadInput
from tailfault.inputs.files import InputFile
from tailfault.inputs.yaml import STANDARD_TAG, parse_nodes
from tailfault.labs.containers.variables import expand

_MAX_BYTES = 1_000_000


@dataclass(frozen=True)
class YamlEntry:
    """A value in the file. One that is absent is empty, and has the place of the nearest one around it."""

    path: Path
    node: Node | None
    line: int
    keys: str = ""
    variables: Mapping[str, str] | None = None
    """What to expand in text, unless that was done before the file was parsed."""

    def __getitem__(self, key: str) -> "YamlEntry":
        return self.mapping().get(key) or self._inner(None, f".{key}", self.line)

    @property
    def is_given(self) -> bool:
        return self.node is not None and self.tag not in (f"{STANDARD_TAG}null", "!reset")

    @property
    def tag(self) -> str:
        return str(self.node.tag) if self.node else ""

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, MappingNode)

    @property
    def is_text(self) -> bool:
        return self.is_given and isinstance(self.node, ScalarNode)

    def mapping(self) -> dict[str, "YamlEntry"]:
        if not self.is_given:
            return {}
        entries: dict[str, YamlEntry] = {}
        for key, value in self._pairs(self.node, set()):
            if key.value not in entries:
                entries[key.value] = self._inner(value, f".{key.value}", key.start_mark.line + 1)
        return entries

    def sequence(self) -> list["YamlEntry"]:
        if not self.is_given:
            return []
        if not isinstance(self.node, SequenceNode):
            raise self.error("must be a list")
        items = enumerate(self.node.value)
        return [self._inner(item, f"[{position}]", item.start_mark.line + 1) for position, item in items]

    def text(self) -> str:
        if not self.is_given:
            return ""
        if not isinstance(self.node, ScalarNode):
            raise self.error("must be a single value")
        try:
            return self.node.value if self.variables is None else expand(self.node.value, self.variables)
        except ValueError as error:
            raise self.error(str(error)) from None

    def error(self, message: str) -> BadInput:
        return BadInput(f"{self.path}:{self.line}: {self.keys}{': ' if self.keys else ''}{message}")

    def _inner(self, node: Node | None, step: str, line: int) -> "YamlEntry":
        return replace(self, node=node, line=line, keys=(self.keys + step).removeprefix("."))

    def _pairs(self, node: Node | None, seen: set[int]) -> Iterator[tuple[Node, Node]]:
        """A mapping's own pairs, then those that it takes in with <<."""
        if not isinstance(node, MappingNode) or not all(isinstance(key, ScalarNode) for key, _ in node.value):
            raise self.error("must be `key: value` settings")
        seen.add(id(node))
        yield from ((key, value) for key, value in node.value if key.value != "<<")
        for merged in (value for key, value in node.value if key.value == "<<"):
            for base in merged.value if isinstance(merged, SequenceNode) else [merged]:
                if id(base) not in seen:
                    yield from self._pairs(base, seen)


def read_text(path: Path) -> str:
    return InputFile.at(path, _MAX_BYTES).read_text()


def parse(path: Path, text: str, variables: Mapping[str, str] | None = None) -> YamlEntry:
    return YamlEntry(path, parse_nodes(path, text, most_values=_MAX_BYTES), 1, variables=variables)
