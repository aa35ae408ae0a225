"""What every conversation's messages are made from: frozen values, and orders that name their answers."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Optional, TypeVar, get_args

if TYPE_CHECKING:
    from typing import Self, dataclass_transform
else:

    def dataclass_transform(**_):
        return lambda cls: cls


def field_annotations(kind: type) -> dict[str, tuple[Any, str]]:
    """Each field's, with the module that it was written in."""
    found: dict[str, tuple[Any, str]] = {}
    for base in reversed(kind.__mro__):
        for name, hint in getattr(base, "__annotations__", {}).items():
            found.setdefault(name, (hint, base.__module__))
    return found


@dataclass_transform(frozen_default=True)
class Message:
    """A subclass declares its fields as a frozen dataclass does, and mypy takes it for one.

    It is none, because making one takes half a millisecond, and a process declares dozens as it starts.
    """

    if TYPE_CHECKING:
        TYPE: ClassVar[str]
        _fields: ClassVar[dict[str, Any]]
        _defaults: ClassVar[dict[str, object]]

    def __init_subclass__(cls, type: str | None = None) -> None:
        """`type` is for a name that is documented."""
        super().__init_subclass__()
        cls.TYPE = type or cls.__name__
        cls._fields = field_annotations(cls)
        cls._defaults = {name: getattr(cls, name) for name in cls._fields if hasattr(cls, name)}

    def __init__(self, *values: object, **named: object) -> None:
        given = {**self._defaults, **dict(zip(self._fields, values)), **named}
        if len(values) > len(self._fields) or given.keys() != self._fields.keys():
            raise TypeError(f"it takes the fields {list(self._fields)}, not {list(given)}")
        vars(self).update(given)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a message is frozen")

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({vars(self)})"


MessageType = TypeVar("MessageType", bound=Message)
Answer = TypeVar("Answer", bound=Optional[Message])

Handlers = dict[type[Message], Callable[[Any], Optional[Message]]]
"""All that a process can be told, each with what it does about it. `Order.handled_by` makes the items."""


class Order(Message, Generic[Answer]):
    """What a process is told. `Order[Locked]` is answered with a `Locked`, and `Order[None]` not at all."""

    @classmethod
    def answer_kind(cls) -> type[Answer]:
        kind: type[Answer] = get_args(cls.__orig_bases__[0])[0]  # type: ignore[attr-defined]
        return kind

    @classmethod
    def handled_by(cls, handle: Callable[[Self], Answer]) -> tuple[type[Message], Callable[[Any], Answer]]:
        """Has mypy check that `handle` takes this order and gives its answer."""
        return cls, handle


class Failure(Message, type="error"):
    """Any process's word that it could not do as it was told."""

    message: str


class TextBytes(bytes):
    """Bytes that are UTF-8 already, and so need not grow by a third as base64 to cross the wire."""
