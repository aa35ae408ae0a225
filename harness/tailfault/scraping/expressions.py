"""How a series is picked from a page: `avg(metric{label="x"}) / 100`, a small part of PromQL."""

import json
import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

MAX_LENGTH = 1_000

FOLDS: dict[str, Callable[[Sequence[float]], float]] = {"sum": sum, "avg": fmean, "max": max, "min": min}

_QUOTED = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_MATCHER = re.compile(rf"\s*([a-zA-Z_]\w*)\s*(=~|!~|!=|=)\s*({_QUOTED})\s*(?:,\s*|$)", re.ASCII)
_SELECTOR = re.compile(
    rf"\s*(?:(?P<fold>{'|'.join(FOLDS)})\s*\(\s*)?(?P<metric>[a-zA-Z_:][\w:]*)\s*"
    rf"""(?:\{{(?P<matchers>(?:{_QUOTED}|[^"'}}])*)\}})?\s*(?(fold)\))\s*""",
    re.ASCII,
)
_NUMBER = re.compile(r"\s*(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?\s*", re.ASCII)
_HOW = 'write metric{label="x"}, maybe within sum(), avg(), max() or min(), maybe over a number or a metric'


@dataclass(frozen=True)
class Matcher:
    label: str
    operator: str
    text: str

    def accepts(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.label, "")
        same = bool(re.fullmatch(self.text, value)) if "~" in self.operator else value == self.text
        return same != self.operator.startswith("!")


@dataclass(frozen=True)
class MetricSelector:
    metric: str
    matchers: tuple[Matcher, ...]
    fold: str | None
    """Without one, it must match a single line."""

    def accepts(self, labels: Mapping[str, str]) -> bool:
        return all(matcher.accepts(labels) for matcher in self.matchers)

    def required_texts(self) -> list[str]:
        """Text that every line which it accepts holds, so that the rest need not be parsed."""
        exact = [each.text for each in self.matchers if each.operator == "=" and each.text]
        return [f'"{text}"' for text in exact if json.dumps(text) == f'"{text}"']


@dataclass(frozen=True)
class Expression:
    top: MetricSelector
    bottom: MetricSelector | float = 1.0

    @property
    def selectors(self) -> tuple[MetricSelector, ...]:
        return (self.top, self.bottom) if isinstance(self.bottom, MetricSelector) else (self.top,)


def parse_expression(text: str) -> Expression:
    """Raises ValueError with a message for the user."""
    if len(text) > MAX_LENGTH:
        raise ValueError(f"is longer than the limit of {MAX_LENGTH:,} characters")
    if re.search(r"\b(?:i?rate|increase)\s*\(", re.sub(_QUOTED, "", text)):
        raise ValueError("needs no rate(): name the counter, and its rate is saved")
    top = _SELECTOR.match(text)
    rest = text[top.end() :] if top else text
    if top and not rest:
        return Expression(_selector(top))
    if top and rest.startswith("/"):
        if bottom := _SELECTOR.fullmatch(rest[1:]):
            return Expression(_selector(top), _selector(bottom))
        if _NUMBER.fullmatch(rest[1:]) and 0 < float(rest[1:]) < math.inf:
            return Expression(_selector(top), float(rest[1:]))
    raise ValueError(f"is not a selector; {_HOW}")


def _selector(found: re.Match[str]) -> MetricSelector:
    written, matchers = (found["matchers"] or "").strip(), []
    while written:
        if not (first := _MATCHER.match(written)):
            raise ValueError('has a malformed label; write {name="value", other=~"a|b"}, with the quotes')
        text = re.sub(r"""\\([\\"'n])""", lambda escape: escape[1].replace("n", "\n"), first[3][1:-1])
        if "~" in first[2]:
            try:
                re.compile(text)
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f"the pattern for {first[1]} is malformed: {error}") from None
        matchers.append(Matcher(first[1], first[2], text))
        written = written[first.end() :]
    return MetricSelector(found["metric"], tuple(matchers), found["fold"])
