"""Time per token, on streams whose model writes one every 20 ms, however they are sent and counted."""

from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailfault.loadgen.protocols.completions import ChatStream
from tests.loadgen.server import DONE, FINISH, delta, event, token, usage

STEP_S = 0.02
WORD, BLANK = token(" word"), token("")
ROLE = delta(role="assistant", content="")


def played(chunks, closing):
    """`chunks` pairs the steps that each took with its bytes."""
    stream, at_s = ChatStream(), 0.0
    stream.feed(ROLE, at_s)
    for steps, chunk in chunks:
        at_s += steps * STEP_S
        stream.feed(chunk, at_s)
    stream.feed(FINISH + closing + DONE, at_s)
    assert stream.judgement.outcome == "ok"
    return stream


def each(chunk, count, steps=1):
    return [(steps, chunk)] * count


def bundles(sizes, running=False):
    def chunk(size, written):
        text = {"choices": [{"delta": {"content": " word" * size}}]}
        return event(text | ({"usage": {"completion_tokens": written}} if running else {}))

    return [(size, chunk(size, written)) for size, written in zip(sizes, accumulate(sizes), strict=True)]


def reasoned(output, reasoning, **more):
    return usage(output, completion_tokens_details={"reasoning_tokens": reasoning}, **more)


THOUGHTS = each(delta(reasoning=" hmmm"), 30)
TRUE = {
    "hidden reasoning": (each(WORD, 20), reasoned(450, 430)),
    "a little hidden reasoning": (each(WORD, 100), reasoned(120, 20)),
    "hidden reasoning that is not itemised": (each(WORD, 20), usage(450)),
    "hidden reasoning beside the output": (bundles([2] * 50), reasoned(100, 30, total_tokens=130)),
    "streamed reasoning": (THOUGHTS + each(WORD, 20), reasoned(50, 30)),
    "a closing token that is not sent": (each(WORD, 5), usage(6)),
    "empty text first": (each(BLANK, 160) + each(WORD, 40), usage(200)),
    "empty text last": (each(WORD, 40) + each(BLANK, 160), usage(200)),
    "empty text between": ((each(WORD, 1) + each(BLANK, 4)) * 40, usage(200)),
    "empty text alone": (each(BLANK, 200), usage(200)),
    "empty text, each with a role": (each(ROLE, 200), usage(200)),
    "even bundles": (bundles([4] * 50), usage(200)),
    "a first bundle with a running count": (bundles([100] + [1] * 100, running=True), usage(200)),
    "a first read of many chunks": ([(100, WORD * 100), *each(WORD, 100)], usage(200)),
    "no usage": (each(WORD, 20), b""),
}
UNKNOWN = {
    "a first bundle": (bundles([100] + [1] * 100), usage(200)),
    "half of the tokens nowhere to be seen": (each(WORD, 100), usage(200)),
    "a summary of the reasoning": (THOUGHTS + list(bundles([4] * 50)), reasoned(500, 300)),
    "all in one read": ([(200, WORD * 200)], usage(200)),
    "empty text and no usage": ((each(WORD, 1) + each(BLANK, 4)) * 40, b""),
    "two choices": (each(WORD + WORD.replace(b'"index": 0', b'"index": 1'), 20), usage(40)),
}


@pytest.mark.parametrize("case", TRUE)
def test_the_pace_is_the_models(case):
    assert played(*TRUE[case]).tpot_s == pytest.approx(STEP_S)


@pytest.mark.parametrize("case", UNKNOWN)
def test_a_pace_that_the_stream_does_not_show_is_unknown(case):
    assert played(*UNKNOWN[case]).tpot_s is None


@given(st.integers(1, 300), st.lists(st.integers(1, 5), min_size=1, max_size=60), st.booleans())
def test_no_bundling_makes_the_pace_look_faster(first, later, running):
    tpot_s = played(bundles([first, *later], running), usage(first + sum(later))).tpot_s
    assert tpot_s == pytest.approx(STEP_S) if running else tpot_s is None or tpot_s > 0.999 * STEP_S


def test_empty_chunks_that_usage_counts_are_timed_as_tokens():
    stream = played(each(BLANK, 50) + each(WORD, 1) + each(BLANK, 50) + each(WORD, 1), usage(102))
    assert stream.times.chunks == 102
    assert (stream.first_token_s, stream.max_gap_s) == pytest.approx((STEP_S, STEP_S))


@pytest.mark.parametrize("closing", [usage(20), usage(21), usage(450), reasoned(450, 430), b""])
def test_empty_chunks_that_only_keep_a_connection_alive_hide_no_wait(closing):
    alive = each(BLANK, 2, steps=50)
    stream = played(alive + each(WORD, 10) + alive + each(WORD, 10), closing)
    assert (stream.first_token_s, stream.max_gap_s) == pytest.approx((2.02, 2.02))


@pytest.mark.parametrize("name", ["no usage", "even bundles", "a first read of many chunks"])
def test_each_stretch_of_a_stream_has_its_own_pace(name):
    chunks, closing = TRUE[name]
    stream, at_s = ChatStream(edges_s=[2.2, 2.5, 3.0, 3.5]), 0.0
    for steps, chunk in chunks:
        at_s += steps * STEP_S
        stream.feed(chunk, at_s)
    stream.feed(FINISH + closing + DONE, at_s)

    paces_s = [(flow.until_s - flow.since_s) / flow.tokens for flow in stream.flows]
    assert paces_s == pytest.approx([STEP_S] * (1 if name == "no usage" else 5), rel=0.02)
