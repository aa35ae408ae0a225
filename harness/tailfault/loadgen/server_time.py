"""Reads the time that a server says it spent on a request, in the forms that servers and proxies use."""

import re
from math import inf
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
HEADERS = frozenset({_SERVER_TIMING, *_MS_PER_UNIT})

_QUOTED = re.compile(rb'"(?:[^"\\]|\\.)*+(?:"|\\?\Z)', re.DOTALL)
_DURATION = re.compile(rb'(?:^|,)[ \t]*+([^,; \t]++)[^,]*?;[ \t]*+dur[ \t]*+=[ \t]*+"?([^,;"]*+)')
_QUANTITY = re.compile(rb"\s*+([0-9.e+-]++)\s*+(ms|s|sec|seconds)?\s*")
_LONGEST_BYTES = 4096


def reported_ms(headers: dict[bytes, bytes]) -> float | None:
    """Names are among HEADERS. A proxy's figure takes in the path behind it, so the least is the server's."""
    least = None
    for name, value in headers.items():
        if len(value) <= _LONGEST_BYTES:
            value = value.lower()
            said = _server_timing_ms(value) if name == _SERVER_TIMING else _quantity_ms(name, value)
            if said is not None and (least is None or said < least):
                least = said
    return least


def timings_ms(timings: Any, *parts: str) -> float | None:
    """The sum of these parts of llama.cpp's `timings`."""
    values: list[Any] = [timings.get(part) for part in parts] if isinstance(timings, dict) else [None]
    return sum(values) if all(type(each) in (int, float) and 0 <= each < 1e12 for each in values) else None


def _server_timing_ms(value: bytes) -> float | None:
    """Metrics may overlap, so only a queue is added to the longest of the others."""
    if b'"' in value:
        value = _QUOTED.sub(lambda quoted: re.sub(rb"[,;]", b" ", quoted[0]), value)
    queue = longest = None
    for name, written in _DURATION.findall(value):
        if (duration := _number(written)) is None:
            continue
        if name == b"total":
            return duration
        if name == b"queue":
            queue = duration
        elif longest is None or duration > longest:
            longest = duration
    return longest if queue is None else queue + (longest or 0.0)


def _quantity_ms(name: bytes, value: bytes) -> float | None:
    match = _QUANTITY.fullmatch(value)
    if match is None or (number := _number(match[1])) is None:
        return None
    return number * (_MS_PER_UNIT[name] if match[2] is None else 1.0 if match[2] == b"ms" else 1000.0)


def _number(written: bytes) -> float | None:
    try:
        number = float(written)
    except ValueError:
        return None
    return number if 0 <= number < inf else None
