"""A message comes back from its line as it was, and a line that is no such message is refused by name."""

from __future__ import annotations

import json
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import pytest

from tailfault.wire.codec import BadMessage, by_type, decode, encode, parse
from tailfault.wire.messages import Message, Order, TextBytes


class Colour(str, Enum):  # noqa: UP042
    RED = "red"


class Span(NamedTuple):
    ends: tuple[int, int] | None
    name: str = ""


@dataclass(frozen=True)
class Shape:
    spans: tuple[Span, ...] = ()


@dataclass(frozen=True)
class Circle(Shape):
    radius: float = 0.0


class Drawn(Message, type="drawn"):
    count: int


class Draw(Order[Drawn]):
    shapes: Sequence[Shape]
    by_name: Mapping[str, Shape | None]
    picture: bytes
    colour: Colour
    trips_s: list[float | None]
    pairs: list[tuple[str, bytes]]
    text: TextBytes
    numbers: array
    then: Drawn | Draw | None = None


KINDS = by_type([Draw, Drawn])
CIRCLE = Circle((Span((1, 2), "a"), Span(None)), float("inf"))
FIELDS = (
    [Shape(), CIRCLE],
    {"c": CIRCLE, "none": None},
    b"\n\xff",
    Colour.RED,
    [0.5, None],
    [("é", b"")],
    TextBytes('"é"'.encode()),
    array("d", [0.5]),
)


def test_every_sort_of_field_comes_back_as_it_was():
    sent = Draw(*FIELDS, then=Draw(*FIELDS))

    line = encode(sent)
    received = decode(parse(line), KINDS)

    assert line.count(b"\n") == 1 and line.endswith(b"\n")
    assert received == sent != Draw(*FIELDS)
    assert received.colour is Colour.RED and received.shapes[1].spans[0].name == "a"


def test_a_documented_type_is_written_as_given():
    assert encode(Drawn(3)) == b'{"type":"drawn","count":3}\n'


def test_an_order_names_its_answer():
    assert Draw.answer_kind() is Drawn


def test_a_message_is_frozen():
    with pytest.raises(AttributeError, match="frozen"):
        Drawn(3).count = 4


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        (b"Welcome, hunter2", "not JSON"),
        (b'["hunter2"]', "has no type"),
        (b'{"type":"erase","key":"hunter2"}', 'the type "erase", and not one of Draw, drawn'),
        (b'{"type":"drawn"}', r'"drawn" message is malformed: it takes the fields \[.count.\]'),
        (b'{"type":"drawn","count":1,"key":"hunter2"}', "malformed"),
    ],
)
def test_a_bad_line_is_refused_without_being_quoted(line, complaint):
    with pytest.raises(BadMessage, match=complaint) as raised:
        decode(parse(line), KINDS)

    assert "hunter2" not in str(raised.value)


def test_a_class_that_this_end_lacks_is_named():
    fields = json.loads(encode(Draw(*FIELDS)).replace(b"Circle", b"Square"))

    with pytest.raises(BadMessage, match='there is no Shape called "Square"'):
        decode(fields, KINDS)
