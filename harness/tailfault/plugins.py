"""Kinds of fault, workload or lab: our own, and those that other packages add by entry point."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from importlib.metadata import EntryPoint, entry_points
from typing import Generic, TypeVar

from tailfault.errors import EnvironmentFailure
from tailfault.settings import Settings

Kind = TypeVar("Kind", bound=Settings)


class Kinds(Mapping[str, type[Kind]], Generic[Kind]):
    """Another package's kind is loaded only when it is asked for, and cannot replace one of ours."""

    def __init__(self, group: str, base: type[Kind], built_in: Iterable[type[Kind]]) -> None:
        self.built_in = {str(kind.model_fields["kind"].default): kind for kind in built_in}
        self._group = group
        self._base = base

    def __getitem__(self, name: str) -> type[Kind]:
        return self.built_in.get(name) or self._load(self._added[name])

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name in self._added

    def __iter__(self) -> Iterator[str]:
        yield from self.built_in
        yield from self._added

    def __len__(self) -> int:
        return len(self.built_in) + len(self._added)

    @cached_property
    def _added(self) -> dict[str, EntryPoint]:
        return {
            point.name: point for point in entry_points(group=self._group) if point.name not in self.built_in
        }

    def _load(self, point: EntryPoint) -> type[Kind]:
        whose = f'the kind "{point.name}" ({point.value})'
        try:
            kind: type[Kind] = point.load()
        except Exception as error:
            raise EnvironmentFailure(
                f"{whose} cannot be loaded: {error!r}; mend or remove its package"
            ) from error
        if not (isinstance(kind, type) and issubclass(kind, self._base)):
            raise EnvironmentFailure(
                f"{whose} must be a subclass of {self._base.__module__}.{self._base.__name__}"
            )
        return kind
