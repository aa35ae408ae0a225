"""Summaries of one simulated scenario, night after night, for the gate's tests."""

from dataclasses import replace
from functools import cache

from benchmarks.features.gate import CHAT, on_a_host
from tailfault.analysis.analyse import analyse
from tailfault.features.gate.entries import Entry
from tests.analysis.simulate import Fault, simulate

SLOW = Fault(add_ms=40)


@cache
def summary_of(fault=SLOW, objectives=()):
    return analyse(simulate(None, {"slow": fault}, objectives=objectives)).summary


@cache
def summary_of_chat(tpot_ms):
    chat = replace(CHAT, gap_ms=tpot_ms)
    return analyse(simulate({"chat": chat}, {"slow": SLOW}, window_s=4, washout_s=1.5)).summary


def night(day, slowness=None, fault=SLOW, objectives=(), **manifest):
    """Left alone, nights differ by a per cent or two."""
    summary = on_a_host(summary_of(fault, objectives), slowness or 1 + (day % 3 - 1) / 50, 24 * day)
    return summary.model_copy(update={"run": summary.run.model_copy(update=manifest)})


def copied(days, **manifest):
    return [Entry.of(night(day, **manifest)) for day in range(days)]
