"""Whole searches on made-up streams that are many windows long, and on a server that batches them."""

import json
from dataclasses import replace

import pytest

from tailfault.features.search.budget.question import Options, ask
from tailfault.scenario.loading import load_scenario
from tests.analysis.batching import SATURATED_RPS, batching, settled_tpot_ms
from tests.analysis.simulate import Fault, Stream
from tests.features.search.budget.simulated import delayed, searched, served

CHAT = Stream(rate=4, service_ms=1, path_ms=100, length_s=3, longest_s=15, gap_ms=100, timeout_s=60)


def search(folder, limit, serve, window="2s", **options):
    scenario = {
        "workloads": {"chat": {"kind": "llm", "rate": "4/s", "timeout": "60s"}},
        "load": "1x",
        "slos": [{"workload": "chat", **limit}],
        "schedule": {"window": window} if window else {},
    }
    (folder / "s.yaml").write_text(json.dumps(scenario))
    question = ask(
        load_scenario(folder / "s.yaml"), Options(**{"time": "30min", "precision": "30%"} | options)
    )
    return searched(question, folder, serve)


def chat_under(effect, chat=CHAT):
    return served(lambda _: chat, effect)


def outage(fault):
    return Fault(stall_s=fault.down, stall_from_s=0)


def slower(fault):
    return Fault(pace=1 + 10 * fault.loss)


@pytest.mark.parametrize(
    ("limit", "vary", "effect", "cliff"),
    [
        ({"max_gap": {"p90": "1s"}}, "outage", outage, 0.89),
        ({"tpot": {"p90": "150ms"}}, "loss", slower, 0.0455),
        ({"ttft": {"p90": "400ms"}}, "delay", delayed, 0.298),
        (
            {"failed": "5%"},
            "outage",
            lambda fault: replace(outage(fault), cuts_streams=fault.down > 0.7),
            0.7,
        ),
        ({"latency": {"p90": "20s"}}, "loss", slower, 0.044),
    ],
    ids=["max_gap", "tpot", "ttft", "failed", "whole answer"],
)
def test_the_bracket_holds_the_cliff(tmp_path, limit, vary, effect, cliff):
    time = "3h" if "latency" in limit else "30min"

    edges = search(tmp_path, limit, chat_under(effect), vary=vary, time=time).overall

    assert edges.holds_at <= cliff * 1.02 and edges.breaks_at >= cliff * 0.98
    assert edges.width <= 0.3


def test_whole_answers_that_the_time_cannot_hold_are_tried_and_the_time_that_they_need_is_given(tmp_path):
    budget = search(tmp_path, {"latency": {"p90": "20s"}}, chat_under(slower), vary="loss", time="3min")

    assert (budget.overall.holds_at, budget.verdict) == (None, "inconclusive")
    assert budget.rounds[-1].levels and budget.seconds <= 180
    assert 30 < int(budget.reason.split("--time ")[1].split("min")[0]) < 150


@pytest.mark.parametrize("time", ["5min", "15min"])
def test_chat_with_ordinary_slos_gets_a_bracket(tmp_path, time):
    limits = {"ttft": {"p95": "1s"}, "tpot": {"p95": "150ms"}}

    edges = search(tmp_path, limits, chat_under(delayed), None, time=time, precision="10%").overall

    found = edges.unconfirmed if time == "5min" else edges
    assert 0.8 < found.holds_at < 0.898 < found.breaks_at < 1


def test_a_pace_at_which_streams_would_time_out_does_not_hold_for_having_short_windows(tmp_path):
    serve = chat_under(slower, replace(CHAT, timeout_s=24))

    budget = search(tmp_path, {"failed": "5%"}, serve, vary="loss", start="2%", time="10min")

    assert budget.overall.holds_at < 0.067 and budget.verdict == "inconclusive"
    assert any("schedule.window of twice the timeout" in note for note in budget.notes)


def batched(scenario, seed, _):
    given = scenario.outline.schedule
    return batching(
        4 * scenario.outline.load, given.warmup, given.duration or given.warmup + given.window, seed
    )


def test_a_load_whose_batch_is_still_growing_does_not_hold(tmp_path):
    """At 4x the batch grows for ever, but takes minutes to bring TPOT to the limit."""
    assert SATURATED_RPS == 4 * 4 and settled_tpot_ms(4 * 3.6) == pytest.approx(200)

    budget = search(
        tmp_path, {"tpot": {"p90": "200ms"}}, batched, None, vary="load", start="1x", to="4x", time="15min"
    )

    assert 2 <= budget.overall.holds_at < 3.6 and budget.verdict == "inconclusive"
    assert any("4x" in note and "still growing" in note for note in budget.notes)
