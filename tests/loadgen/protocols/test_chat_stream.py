"""The stream reader with no socket and no clock: exact answers, however the bytes are split."""

import itertools
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tailfault.loadgen.protocols import completions
from tailfault.loadgen.protocols.answer import Answer
from tailfault.loadgen.protocols.completions import ChatStream
from tailfault.loadgen.protocols.sse import MAX_EVENT_BYTES, EventReader
from tailfault.loadgen.protocols.tokens import Gap, TokenTimes
from tests.loadgen.server import DONE, FINISH, delta, event, token, usage


def read(*pieces):
    stream = ChatStream()
    for at_s, piece in enumerate(pieces, 1):
        stream.feed(piece, at_s)
    return stream


def splits(data):
    yield [bytes([byte]) for byte in data]
    for position in range(len(data) + 1):
        yield [data[:position], data[position:]]


def test_the_metrics_of_a_reasoning_stream():
    stream = ChatStream()
    timeline = {
        10: delta(role="assistant", content=""),
        100: delta(reasoning_content="hm"),
        200: token() * 3,
        300: token(),
        320: FINISH,
        330: usage(5) + DONE,
    }
    for at, received in timeline.items():
        stream.feed(received, at)

    assert (stream.first_token_s, stream.first_answer_s) == (100, 200)
    assert (stream.tpot_s, stream.max_gap_s, stream.ended_s) == (50, 100, 330)
    assert stream.judgement.outcome == "ok"


def test_usage_outranks_chunks_and_one_token_has_no_pace():
    assert read(token("two words"), token("two more"), usage(4)).output_tokens == 4
    assert read(token(), token(), usage(2**40)).output_tokens == 2
    alone = read(delta(tool_calls=[{"index": 0}]), FINISH)
    assert (alone.first_answer_s, alone.tpot_s, alone.max_gap_s) == (1.0, None, None)


@pytest.mark.parametrize(
    ("body", "outcome", "said"),
    [
        (token() + FINISH, "ok", None),
        (token() + DONE + b"data: ignored\n\n", "ok", None),
        (b"event: ping\ndata: now\n\ndata:\n\n" + token() + DONE, "ok", None),
        (b"", "stream_empty", "without a token"),
        (delta(role="assistant") + FINISH + DONE, "stream_empty", "without a token"),
        (token() * 3, "stream_cut", "no finish reason"),
        (token() + FINISH[:-1], "stream_cut", "no finish reason"),
        (token() + event({"error": "overloaded"}) + DONE, "stream_error", "overloaded"),
        (token() + event({"object": "error", "message": "no room"}) + DONE, "stream_error", "no room"),
        (token() + b"event: error\ndata: engine died\n\n" + DONE, "stream_error", "engine died"),
        (token() + b"event: error\n: why\n\n" + DONE, "stream_error", "no message"),
        (token() + FINISH + b"event: error\n: why\n", "stream_error", "no message"),
        (delta("length") + DONE, "stream_empty", "used up max_tokens"),
        (token("") * 5 + FINISH + DONE, "stream_empty", "without a token"),
        (token() + b'error: {"message": "slot lost"}\n\n' + DONE, "stream_error", "slot lost"),
        (token() + delta(finish_reason="abort") + DONE, "stream_error", "abort"),
        (token() + b"data: {broken\n\n" + DONE, "bad_response", "{broken"),
        (event({"choices": [7]}), "bad_response", "not a chat"),
    ],
)
def test_how_a_stream_ends_at_every_split(body, outcome, said):
    for pieces in splits(body):
        judgement = read(*pieces).judgement_at_end()
        assert judgement.outcome == outcome
        assert judgement.message is None if said is None else said in judgement.message


@pytest.mark.parametrize("piece", [b"x" * 65536, b"data: " + b"x" * 65536 + b"\n", b"[" * 65536])
def test_an_endless_event_is_given_up(piece):
    assert read(*[piece] * (MAX_EVENT_BYTES // 65536 + 1)).judgement.outcome == "bad_response"


def test_an_event_of_two_megabytes_is_read():
    body = token("x" * 2_000_000) + DONE
    stream = read(*(body[start : start + 1448] for start in range(0, len(body), 1448)))
    assert (stream.judgement.outcome, stream.output_tokens) == ("ok", 1)


json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["choices", "delta", "content", "usage", "error"]), inner)
    ),
)


@given(st.lists(json_values.map(event) | st.binary(), max_size=5))
def test_no_stream_without_an_ending_passes(pieces):
    assert read(*pieces).judgement_at_end().outcome != "ok"


text_parts = st.sampled_from(
    [b"a", b" ", b"\xff", b"\\n", b'\\"', b"\\u00e9", b"\\u00", b"\\", b'"', b"\n", b"\r", b'"}}],"error":"x']
)
shapes = st.sampled_from(
    [
        token("%b"),
        token("%b").replace(b"\n", b"\r"),
        token("%b")[:-1],
        delta(reasoning="%b"),
        delta("stop", content="%b"),
        delta(content="", text="%b"),
        b"event: error\n" + token("%b"),
        b": " + token("%b"),
    ]
)


@given(st.lists(st.tuples(shapes, st.lists(st.lists(text_parts, max_size=3), min_size=1, max_size=4))))
@example([(token("%b"), [[b"a"], [b"a"], [b"a"], []]), (token("%b"), [[b"a"], [b'"}}],"error":"x']])])
def test_chunks_that_are_not_parsed_read_as_those_that_are(runs):
    pieces = [token(), *(shape % b"".join(parts) for shape, texts in runs for parts in texts)]
    whole, bytewise = ChatStream(), ChatStream()
    for at_s, piece in enumerate(pieces):
        whole.feed(piece, at_s)
        for byte in piece:
            bytewise.feed(bytes([byte]), at_s)

    for figure in ("output_tokens", "last_token_s", "max_gap_s", "judgement"):
        assert getattr(whole, figure) == getattr(bytewise, figure)
    assert whole.judgement_at_end() == bytewise.judgement_at_end()


def test_only_a_chunk_of_a_new_shape_is_parsed(monkeypatch):
    parsed = []
    decode = completions._decode_json
    monkeypatch.setattr(completions, "_decode_json", lambda text: parsed.append(text) or decode(text))

    stream = read(*map(token, ["a", "b", 'naïve "c"\n', "d", "e"]), FINISH)

    assert (stream.output_tokens, len(parsed)) == (5, 3)


@st.composite
def spelled_events(draw):
    """Some events, and one of the many ways in which the standard lets a server write them."""
    line_text = st.text(st.characters(exclude_characters="\r\n", codec="utf-8"), max_size=6)
    events = draw(st.lists(st.lists(line_text, min_size=1, max_size=3), max_size=4))
    lines = []
    for data_lines in events:
        for data in data_lines:
            lines += draw(st.lists(st.sampled_from([": comment", ":", "id: 7", "retry: 9", "x"]), max_size=2))
            spellings = [f"data: {data}", *([] if data.startswith(" ") else [f"data:{data}"])]
            lines.append(draw(st.sampled_from(spellings if data else [*spellings, "data"])))
        lines += [""] * draw(st.integers(1, 2))
    written = draw(st.sampled_from(["", "\ufeff"]))
    for line in lines:
        joins_a_return = written.endswith("\r") and not line
        written += line + draw(st.sampled_from(["\r\n", "\r"] if joins_a_return else ["\r\n", "\r", "\n"]))
    return [(b"", "\n".join(data_lines).encode()) for data_lines in events], written.encode()


@given(spelled_events())
def test_every_form_of_event_reads_the_same_at_every_split(case):
    events, written = case
    for pieces in splits(written):
        reader = EventReader()
        assert [each for piece in pieces for each in reader.feed(piece)] == events


@pytest.mark.parametrize(
    ("capture", "expected"),
    [
        ("llama-chat-stream-usage", ("ok", 16, 16, 37, 0)),
        ("llama-chat-stream-nousage", ("ok", 16, None, None, None)),
        ("llama-completions-stream", ("ok", 2, 2, 5, 0)),
        ("llama-chat-overflow", ("http_error", 0, None, None, None)),
        ("mlserver-json-b64jpeg", ("bad_response", 0, None, None, None)),
    ],
)
def test_real_servers_answers_read_the_same_at_every_split(shared, capture, expected):
    for pieces in splits((shared / f"wire/{capture}.response.raw").read_bytes()):
        stream = ChatStream()
        answer = Answer("POST", frozenset({200}), stream)
        for piece in pieces:
            answer.feed(piece, 1.0)
        counts = (stream.output_tokens, stream.counted_tokens, stream.input_tokens, stream.cached_tokens)
        assert (answer.judgement.outcome, *counts) == expected
        assert not answer.reusable


def replayed(capture, step_s, leaving_out):
    """Each of the answer's HTTP chunks is a read of its own."""
    answer = Answer("POST", frozenset({200}), ChatStream())
    for place, piece in enumerate(re.split(rb"(?<=\n\n\r\n)", capture.read_bytes())):
        if place not in leaving_out:
            answer.feed(piece, place * step_s)
    return answer


@pytest.mark.parametrize(
    ("capture", "outcome", "said", "counts"),
    [
        ("chat-stream-usage", "ok", None, (8, 8, 39)),
        ("chat-stream-continuous-usage", "ok", None, (8, 8, 39)),
        ("chat-overflow-prompt", "http_error", "HTTP 400: This model's maximum context", (0, None, None)),
        ("chat-overflow-max-tokens", "http_error", "HTTP 400: max_tokens=5000 cannot", (0, None, None)),
        ("engine-died-in-stream", "stream_error", "EngineCore encountered an issue.", (0, None, None)),
    ],
)
def test_vllms_answers_read_the_same_at_every_split(shared, capture, outcome, said, counts):
    for pieces in splits((shared / f"wire/vllm-{capture}.response.raw").read_bytes()):
        stream = ChatStream()
        answer = Answer("POST", frozenset({200}), stream)
        for piece in pieces:
            answer.feed(piece, 1.0)
        assert answer.judgement.outcome == outcome
        assert answer.judgement.message is None if said is None else answer.judgement.message.startswith(said)
        assert (stream.times.chunks, stream.counted_tokens, stream.input_tokens) == counts


@pytest.mark.parametrize(
    ("capture", "leaving_out", "tpot_s"),
    [
        ("usage", (), 0.01),
        ("continuous-usage", (), 0.01),
        ("continuous-usage", (1, 2, 3, 4), 0.01),
        ("usage", (1, 2, 3, 4), None),
    ],
)
def test_vllms_pace_also_when_its_first_chunk_stands_for_five_tokens(shared, capture, leaving_out, tpot_s):
    stream = replayed(shared / f"wire/vllm-chat-stream-{capture}.response.raw", 0.01, leaving_out).stream
    assert stream.first_token_s == pytest.approx(0.01 * (1 + len(leaving_out)))
    assert stream.tpot_s == pytest.approx(tpot_s)


def test_a_killed_servers_stream_is_cut_and_keeps_its_tokens(shared):
    for pieces in splits((shared / "wire/llama-chat-stream-killed.body.raw").read_bytes()):
        stream = read(*pieces)
        assert (stream.judgement_at_end().outcome, stream.output_tokens) == ("stream_cut", 5)


def timed(tokens_s, edges_s):
    times = TokenTimes(edges_s)
    for at_s in tokens_s:
        times.token(at_s)
    return times


def test_a_stall_that_starts_with_a_window_lands_inside_it():
    before, inside = timed([0.93, 0.96, 0.99, 1.7, 1.73], edges_s=[1.0, 2.0]).gaps
    assert before.length_s == pytest.approx(0.03)
    assert inside == pytest.approx(Gap(0.99 + 2 * 0.03, 0.71, False))


def test_a_stream_with_no_pace_yet_is_overdue_after_50_ms():
    times = timed([0.99, 0.99], edges_s=[1.0])
    times.failed(3.0)
    assert times.gaps[-1] == pytest.approx(Gap(1.04, 2.01, True))


def test_a_stream_that_fails_before_any_token_has_no_gap():
    times = timed([], edges_s=[1.0])
    times.failed(3.0)
    assert times.gaps == []


@given(st.lists(st.floats(0, 2), min_size=2, max_size=40))
def test_there_is_one_gap_a_stretch_and_the_longest_is_among_them(waits_s):
    tokens_s = list(itertools.accumulate(waits_s))
    gaps = timed(tokens_s, edges_s=range(100)).gaps
    assert len({int(gap.began_s) for gap in gaps}) == len(gaps)
    assert max(gap.length_s for gap in gaps) == max(b - a for a, b in itertools.pairwise(tokens_s))
