"""Streams over real sockets. Their exact arithmetic is checked in test_chat_stream, where no clock runs."""

import json

import pytest

from tests.loadgen.driving import PreparedNode, job, run
from tests.loadgen.server import DONE, FINISH, delta, event, token, usage


def chat(name, server, **settings):
    return job(name, 0.1, kind="llm", url=server.url, rate="10/s", **settings)


def test_each_kind_of_stream_gets_its_record(serve, generator):
    counted = usage(5, prompt_tokens=40, prompt_tokens_details={"cached_tokens": 32})
    thought = delta(reasoning_content="hm")
    steps = {
        "whole": [
            delta(role="assistant"),
            0.3,
            thought,
            0.3,
            token() * 3,
            0.3,
            token(),
            FINISH,
            counted,
            DONE,
        ],
        "error": [token(), event({"error": {"message": "out of memory"}}), DONE],
        "only done": [DONE],
        "no finish": [token() * 3],
        "all reasoning": [thought, thought, delta(finish_reason="length"), DONE],
        "split": [part for byte in token("\u6e2f") + FINISH for part in (bytes([byte]), 0.001)],
        "held open": [token(), FINISH, DONE, 3.0],
    }
    servers = {name: serve(lambda call, each=each: call.stream(*each)) for name, each in steps.items()}
    servers["cut"] = serve(lambda call: call.stream(token() * 3, end=False))
    servers["not a stream"] = serve(lambda call: call.reply(b'{"choices": []}'))
    result = run(generator, [chat(name, server, timeout="2s") for name, server in servers.items()])

    records = result.requests.set_index("workload")
    assert records.outcome.to_dict() == {
        "whole": "ok",
        "error": "stream_error",
        "only done": "stream_empty",
        "no finish": "stream_cut",
        "cut": "stream_cut",
        "all reasoning": "ok",
        "split": "ok",
        "held open": "ok",
        "not a stream": "bad_response",
    }
    assert (records.status == 200).all()
    whole = records.loc["whole"]
    assert 300 <= whole.ttft_ms < whole.first_answer_ms < whole.last_token_ms <= whole.latency_ms
    assert whole.first_answer_ms >= 600
    assert whole.tpot_ms == pytest.approx((whole.last_token_ms - whole.ttft_ms) / 4)
    assert whole.max_gap_ms == pytest.approx(300, abs=200)
    assert list(whole[["output_tokens", "tokens_from", "input_tokens", "cached_tokens"]]) == [
        5,
        "usage",
        40,
        32,
    ]
    assert records.error["error"] == "out of memory"
    assert list(records.loc["cut", ["output_tokens", "tokens_from"]]) == [3, "chunks"]
    assert records.ttft_ms.isna()["only done"]
    assert records.ttft_ms.notna()["all reasoning"] and records.first_answer_ms.isna()["all reasoning"]
    assert set(result.gaps.query("fatal").workload) == {"error", "no finish", "cut"}


def test_small_events_are_stamped_on_arrival_however_the_stream_is_framed(serve, generator):
    small = token("x" * (150 - len(token(""))))
    steps = [small, *[0.05, small] * 11, FINISH, DONE]
    servers = {
        "chunked": serve(lambda call: call.stream(*steps)),
        "ended by close": serve(lambda call: call.stream(*steps, chunked=False)),
    }
    requests = run(generator, [chat(name, server) for name, server in servers.items()]).requests

    assert list(requests.outcome) == ["ok"] * 2
    assert list(requests.output_tokens) == [12] * 2
    # A reader that waits for 512 bytes has its first token after the fourth event, and spans 400 ms at most.
    assert (requests.last_token_ms - requests.ttft_ms > 430).all()


def test_a_stall_in_a_long_stream_lands_in_the_stretch_where_it_began(serve, generator):
    def stall_after(call, pause_s):
        steady = [token(), *[0.02, token()] * 30]
        call.stream(*steady, pause_s, *steady, FINISH, DONE)

    jobs = [
        chat("stalls", serve(lambda call: stall_after(call, 0.7)), timeout="10s"),
        chat("dies", serve(lambda call: stall_after(call, 3)), timeout="2s"),
    ]
    edges_s = [0.25 * step for step in range(1, 40)]
    result = run(generator, jobs, edges_s)

    gaps = result.gaps.assign(stretch=lambda table: table.began_s // 0.25)
    stalls = gaps.query("workload == 'stalls'")
    assert len(stalls) >= 4 and stalls.stretch.is_unique and not stalls.fatal.any()
    assert stalls.gap_ms.max() == result.of("stalls").max_gap_ms[0] > 500
    assert stalls.began_s[stalls.gap_ms.idxmax()] > 0.6

    died, fatal = result.of("dies").loc[0], gaps.query("fatal").squeeze()
    assert (died.outcome, fatal.workload, fatal.due_s) == ("timeout", "dies", died.due_s)
    assert fatal.gap_ms == pytest.approx(died.latency_ms - died.last_token_ms)
    assert 0 < fatal.began_s - died.due_s - died.last_token_ms / 1000 < 0.2


def test_the_scenario_decides_whether_a_prefix_cache_can_answer(serve, generator_on, generator, tmp_path):
    def with_cache(call):
        prefix = json.loads(call.body)["messages"][0]["content"][:16]
        cached = 64 if prefix in prefixes else 0
        prefixes.add(prefix)
        call.stream(token(), FINISH, usage(1, prompt_tokens_details={"cached_tokens": cached}), DONE)

    prefixes = set()
    prompts = tmp_path / "prompts.txt"
    prompts.write_text("The very same long prompt, again and again.")
    settings = {"kind": "llm", "url": serve(with_cache).url, "prompts": prompts, "rate": "20/s"}
    jobs = [job("fresh", 0.2, **settings), job("reused", 0.2, prefix_reuse=True, **settings)]
    again = generator_on(PreparedNode())
    run(generator, jobs)
    result = run(again, jobs)

    assert list(result.of("fresh").cached_tokens) == [0] * 4, "not even from an earlier run with this seed"
    assert list(result.of("reused").cached_tokens) == [64] * 4
