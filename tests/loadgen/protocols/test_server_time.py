"""The server's own time, from headers and bodies."""

import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailfault.loadgen.protocols.answer import Answer
from tailfault.loadgen.protocols.completions import ChatStream, WholeCompletion
from tailfault.loadgen.protocols.server_time import HEADERS, reported_ms
from tailfault.loadgen.worker.exchange import Exchange, RequestOrder
from tests.loadgen.server import DONE, STREAM_HEAD, event, token


@pytest.mark.parametrize(
    ("headers", "expected"),
    [
        ("Server-Timing: queue;dur=4.5, compute;dur=15", 19.5),
        ("Server-Timing: queue;dur=4.5\r\nserver-timing: compute;dur=15", 19.5),
        ("Server-Timing: queue;dur=4.5", 4.5),
        ("Server-Timing: db;dur=5, app;dur=47", 47),
        ("Server-Timing: queue;dur=4, Total ; DUR = 30, app;dur=20", 30),
        ('Server-Timing: miss, app;desc="a\\", total;dur=99";dur="7"', 7),
        ("Server-Timing: cache;desc=hit", None),
        ("Server-Timing: app;dur=nan", None),
        ("Server-Timing: app;dur=0", 0),
        ("x-envoy-upstream-service-time: 31", 31),
        ("x-envoy-upstream-service-time: 31\r\nOpenAI-Processing-Ms: 25", 25),
        ("x-total-time: 12\r\nx-compute-time: 0.012", 12),
        ("X-Process-Time: 1.5e-02", 15),
        ("X-Process-Time: 12.5 ms", 12.5),
        ("X-Response-Time: 0.25s", 250),
        ("X-Response-Time: 0 min", None),
        ("X-Runtime: -1", None),
        ("X-Runtime: soon\r\nx-total-time: 3", 3),
        ("Age: 3", None),
    ],
)
def test_headers(headers, expected):
    answer = Answer("GET", frozenset({200}), None)
    for byte in f"HTTP/1.1 200 OK\r\n{headers}\r\nContent-Length: 0\r\n\r\n".encode():
        answer.feed(bytes([byte]), 0.0)
    assert answer.judgement.outcome == "ok"
    assert answer.server_ms == expected


PIECES = [b"queue", b"total", b";dur=", b",", b'"', b"\\", b"1", b"e999", b"-", b"nan", b"ms", b" ", b"\xff"]


@given(st.sampled_from(sorted(HEADERS)), st.lists(st.sampled_from(PIECES)).map(b"".join))
def test_any_header_gives_a_length_of_time_or_nothing(name, value):
    said = reported_ms({name: value})
    assert said is None or 0 <= said < math.inf


@pytest.mark.parametrize(
    ("timings", "streamed", "whole"),
    [
        ({"prompt_ms": 30.5, "predicted_ms": 600}, 30.5, 630.5),
        ({"prompt_ms": "30", "predicted_ms": 600}, None, None),
        ({"prompt_ms": 10**400}, None, None),
        ([1], None, None),
    ],
)
def test_llama_cpps_timings_end_at_a_streams_first_token(timings, streamed, whole):
    stream, completion = ChatStream(), WholeCompletion(embeds=False)
    stream.feed(token() + event({"choices": [{"finish_reason": "stop"}], "timings": timings}), 0.0)
    completion.feed(json.dumps({"choices": [{"text": "a"}], "timings": timings}).encode(), 0.0)
    assert stream.judgement_at_end().outcome == completion.judgement_at_end().outcome == "ok"
    assert (stream.server_ms, completion.server_ms) == (streamed, whole)


@pytest.mark.parametrize(("first_token_s", "expected_ms"), [(1.0, 3), (1.5, math.nan)])
def test_a_streams_header_counts_only_if_it_came_with_the_first_token(first_token_s, expected_ms):
    order = RequestOrder("chat", "POST", None, 5.0, True, frozenset({200}), ())
    exchange = Exchange(order, 0, b"?", 0.9, 0.9, ChatStream(), lambda _: None)
    exchange.sent = 1
    exchange.answer.feed(STREAM_HEAD + b"x-envoy-upstream-service-time: 3\r\n\r\n", 1.0)
    exchange.answer.feed(token() + DONE, first_token_s)
    exchange.answer.closed(None)
    exchange.end(first_token_s)

    assert exchange.phases()[-1] == pytest.approx(expected_ms, nan_ok=True)
