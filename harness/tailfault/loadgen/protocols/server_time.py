"""Reads the time that a server says it spent on a request, in the forms that servers and proxies use."""

import re
from math import inf, nan
from typing import Any

_SERVER_TIMING = b"server-timing"
_MS_PER_UNIT = {
    b"x-envoy-upstream-service-time": 1.0,
    b"openai-processing-ms": 1.0,
    b"x-total-time": 1.0,  # Hugging Face's TGI and TEI
    b"x-kong-upstream-latency": 1.0,
    b"x-response-time": 1.0,  # Express and Koa
    b"x-process-time": 1000.0,  # FastAPI's recipe
    b"x-runtime": 1000.0,  # Rack
}
_MS_PER_WORD = {b"us": 0.001, b"ms": 1.0, b"s": 1000.0, b"sec": 1000.0, b"seconds": 1000.0}
HEADERS = frozenset({_SERVER_TIMING, *_MS_PER_UNIT})

_QUOTED = re.compile(rb'"(?:[^"\\]|\\.)*+(?:"|\\?\Z)', re.DOTALL)
_QUOTE = ord('"')  # `in` finds a number several times faster than it finds bytes
_LONGEST_BYTES = 4096


def reported_ms(headers: dict[bytes, bytes]) -> float | None:
    """Names are among HEADERS. A proxy's figure takes in the path behind it, so the least is the server's."""
    least = inf
    for name, value in headers.items():
        if len(value) > _LONGEST_BYTES:
            continue
        try:
            said = _server_timing_ms(value.lower()) if name == _SERVER_TIMING else _quantity_ms(name, value)
        except ValueError:
            continue
        if 0 <= said < least:
            least = said
    return None if least == inf else least


def timings_ms(timings: Any, *parts: str) -> float | None:
    """The sum of these parts of llama.cpp's `timings`."""
    values: list[Any] = [timings.get(part) for part in parts] if isinstance(timings, dict) else [None]
    return sum(values) if all(type(each) in (int, float) and 0 <= each < 1e12 for each in values) else None


def _server_timing_ms(value: bytes) -> float:
    """Metrics may overlap, so only a queue is added to the longest of the others. Negative if it has none."""
    if _QUOTE in value:
        value = _QUOTED.sub(lambda quoted: quoted[0].translate(None, b',;"'), value)
    queue, longest = 0.0, -1.0
    for metric in value.translate(None, b" \t").split(b","):
        name, *parameters = metric.split(b";")
        for parameter in parameters:
            if parameter[:4] != b"dur=":
                continue
            duration = float(parameter[4:])
            if name == b"total":
                return duration
            if name == b"queue":
                queue, duration = duration, 0.0
            if duration > longest:
                longest = duration
    return queue + longest


def _quantity_ms(name: bytes, value: bytes) -> float:
    written = value.strip().lower()
    number = written.rstrip(b"abcdefghijklmnopqrstuvwxyz")
    unit = written[len(number) :]
    return float(number) * (_MS_PER_WORD.get(unit, nan) if unit else _MS_PER_UNIT[name])
