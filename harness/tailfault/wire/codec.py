"""A message's form on the wire: one line of JSON, an object whose `type` names its class.

A field may hold what JSON does, bytes, arrays, enums, tuples, named tuples, dataclasses and other messages.
Its annotation says what to make of it again. Plain values are taken as they come: both ends are our code.
"""

from __future__ import annotations

import binascii
import functools
import json
import sys
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, get_args, get_origin

from tailfault.wire.messages import Message, MessageType, TextBytes, field_annotations


class BadMessage(ValueError):
    """It never quotes a message's content, which may hold a secret."""


def encode(message: Message) -> bytes:
    """One line."""
    return _ENCODER.encode(_flattened(message)).encode() + b"\n"


def parse(line: bytes | bytearray) -> dict[str, Any]:
    """A line's fields, for one who sorts messages before knowing their classes."""
    try:
        fields = json.loads(line)
    except ValueError:
        raise BadMessage("a line is not JSON") from None
    if not isinstance(fields, dict) or not isinstance(fields.get("type"), str):
        raise BadMessage("a line is not a message, since it has no type")
    return fields


def by_type(kinds: Iterable[type[MessageType]]) -> dict[str, type[MessageType]]:
    return {kind.TYPE: kind for kind in kinds}


def decode(fields: Mapping[str, Any], kinds: Mapping[str, type[MessageType]]) -> MessageType:
    name = fields["type"]
    if name not in kinds:
        raise BadMessage(f'a message has the type "{name}", and not one of {", ".join(kinds)}')
    try:
        message: MessageType = _rebuilt([kinds[name]], fields)
    except (AttributeError, TypeError, ValueError) as error:
        raise BadMessage(f'a "{name}" message is malformed: {error}') from error
    return message


def _flattened(value: object) -> object:
    """What stands for a value that JSON lacks."""
    if _has_fields(type(value)):
        return {"type": _type_of(type(value)), **vars(value)}
    if isinstance(value, TextBytes):
        return value.decode()
    if isinstance(value, array):
        return [value.typecode, value.tobytes()]
    if isinstance(value, bytes):
        return binascii.b2a_base64(value, newline=False).decode()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a message cannot hold a {type(value).__name__}")


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_flattened)
_PLAIN = ("str", "int", "float", "bool")

_Converter = Callable[[Any], Any]


def _has_fields(kind: type) -> bool:
    return issubclass(kind, Message) or hasattr(kind, "__dataclass_fields__")


def _type_of(kind: type) -> str:
    return kind.TYPE if issubclass(kind, Message) else kind.__name__


def _rebuilt(declared: Sequence[type], fields: Mapping[str, Any]) -> Any:
    """A message or a dataclass. Its `type` names one of the declared classes, or a subclass of one."""
    values = dict(fields)
    kind = _subclass(declared, values.pop("type", None))
    for name, convert in _converters(kind).items():
        if values.get(name) is not None:
            values[name] = convert(values[name])
    return kind(**values)


def _subclass(declared: Sequence[type], name: str | None) -> type:
    family = list(declared)
    for kind in family:
        if _type_of(kind) == name:
            return kind
        family += kind.__subclasses__()
    raise ValueError(f'there is no {declared[0].__name__} called "{name}"')


@functools.cache
def _converters(kind: type) -> dict[str, _Converter]:
    """For the fields that JSON does not give back as they were."""
    found = {name: _converter(_evaluated(*written)) for name, written in field_annotations(kind).items()}
    return {name: convert for name, convert in found.items() if convert}


def _evaluated(hint: Any, module: str) -> Any:
    """Not by `get_type_hints`, since Python 3.9 cannot evaluate `| None`. None passes everywhere anyway."""
    hint = getattr(hint, "__forward_arg__", hint)
    if not isinstance(hint, str):
        return hint
    text = hint.replace(" | None", "")
    return object if text in _PLAIN else eval(text, vars(sys.modules[module]))


def _converter(hint: Any) -> _Converter | None:
    """What turns the JSON of such a value back into it; None where it is right as it comes."""
    origin, members = get_origin(hint), [each for each in get_args(hint) if each is not type(None)]
    if origin is None:
        return _class_converter(hint) if isinstance(hint, type) else None
    parts = [_converter(member) for member in members]
    if origin is tuple and ... not in members:
        return (lambda items: tuple(map(_applied, parts, items))) if any(parts) else tuple
    if origin is tuple:
        return lambda items: tuple(_applied(parts[0], item) for item in items)
    if not any(parts):
        return None
    if origin in (dict, Mapping):
        return lambda items: {key: _applied(parts[1], item) for key, item in items.items()}
    if len(members) > 1:  # a union of messages or dataclasses
        return functools.partial(_rebuilt, members)
    if type(None) in get_args(hint):
        return parts[0]
    return lambda items: [_applied(parts[0], item) for item in items]


def _class_converter(kind: type) -> _Converter | None:
    if kind is bytes:
        return binascii.a2b_base64
    if kind is TextBytes:
        return lambda text: TextBytes(text.encode())
    if kind is array:
        return lambda written: array(written[0], binascii.a2b_base64(written[1]))
    if issubclass(kind, Enum):
        return kind
    if issubclass(kind, tuple):
        parts = [_converters(kind).get(name) for name in field_annotations(kind)]
        if not any(parts):
            return lambda items: kind(*items)
        return lambda items: kind(*map(_applied, parts, items))
    if _has_fields(kind):
        return functools.partial(_rebuilt, [kind])
    return None


def _applied(convert: _Converter | None, value: Any) -> Any:
    return value if convert is None or value is None else convert(value)
