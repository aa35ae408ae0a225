"""How near to the plan a fault goes on and off, as packets meet it in the two-site lab.

Datagrams cross the link both ways, stamped by the kernel before and after it. An edge is at the first that
meets the new state, so each error includes up to one gap between datagrams.
"""

import random
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.bench.rows import Row
from benchmarks.bench.wire import Passage, Probe, Window, percentile, play, spread
from tailfault.analysis.stats.arrays import Flags, Floats
from tailfault.inputs.yaml import read_document
from tailfault.installation import shipped_presets
from tailfault.labs.lab import LiveLab
from tailfault.labs.namespaces import NamespacesLab

_OUTAGE_S, _WINDOW_S, _REST_S = 0.05, 0.12, 0.1
_FAULTS: dict[str, dict[str, object]] = {
    "delay": {"kind": "delay", "delay": "5ms", "direction": "both"},
    "loss": {"kind": "loss", "loss": "100%", "direction": "both"},
    "partition": {"kind": "partition"},
    "link_flap": {"kind": "link_flap", "down": "50ms"},
    "link_flap by dropping": {"kind": "link_flap", "down": "50ms", "admin_down": False},
    "mtu_mismatch": {"kind": "mtu_mismatch"},
    "protection_switch": {"kind": "protection_switch", "outage": "50ms"},
    "bandwidth": {"kind": "bandwidth", "rate": "1Mbit/s", "direction": "both"},
}
_OUTAGES = ("link_flap", "link_flap by dropping", "protection_switch")
_WAYS = (("edge", "router-a", "access", "core", "service"), ("core", "router-b", "service", "edge", "access"))
_RATE, _SIZE = 4000, 1300
_HELD_S = 0.002
_IN_A_ROW = 4
_MOST_ERROR_MS, _OUTAGE_MS = 2.0, (45.0, 55.0)


def measure(quick: bool) -> list[Row]:
    windows = _windows(rounds=3 if quick else 30)
    settings = NamespacesLab.model_validate(read_document(shipped_presets("labs")["two-site"]).data)
    with settings.open() as lab:
        played = play(lab, windows, _probes(lab, windows[-1].start_s + _WINDOW_S + _REST_S))
    passages = [Passage.between(*played.results[first : first + 2]) for first in (0, 3)]
    errors_ms: dict[str, list[float]] = {name: [] for name in _FAULTS}
    outages_ms: dict[str, list[float]] = {name: [] for name in _OUTAGES}
    late: list[bool] = []
    for window in windows:
        for passage in passages:
            edges = list(_edges(window, passage))
            errors_ms[window.name] += [1e3 * abs(seen_s - planned_s) for planned_s, seen_s in edges]
            late += [
                _probe_paused(passage, *edge) for edge in edges if 1e3 * (edge[1] - edge[0]) > _MOST_ERROR_MS
            ]
            if window.name in _OUTAGES:
                outages_ms[window.name].append(1e3 * (edges[1][1] - edges[0][1]))
    problems = [
        f"{each.fault} was not confirmed: {each.problem}" for each in played.deliveries if each.problem
    ]
    return [_edge_row(errors_ms, passages, late, problems), _outage_row(outages_ms)]


def _windows(rounds: int) -> list[Window]:
    """At uneven times, so that they keep step with neither the datagrams nor the agents' sampling."""
    draw, windows, start_s = random.Random(1), [], 0.5
    for _ in range(rounds):
        for name, fault in _FAULTS.items():
            windows.append(Window(name, fault, start_s, _WINDOW_S))
            start_s += _WINDOW_S + _REST_S + draw.uniform(0, 0.02)
    return windows


def _probes(lab: LiveLab, until_s: float) -> list[Probe]:
    probes: list[Probe] = []
    for source, router, way_in, sink, way_out in _WAYS:
        to = lab.topology.addresses[sink]
        probes += [
            (router, {"do": "witness", "interface": way_in, "until_s": until_s + _REST_S}),
            (sink, {"do": "witness", "interface": way_out, "until_s": until_s + _REST_S}),
            (source, {"do": "send", "to": to, "rate": _RATE, "size": _SIZE, "until_s": until_s}),
        ]
    return probes


def _edges(window: Window, passage: Passage) -> Iterator[tuple[float, float]]:
    """When each was planned and when it was seen, which is infinitely late if it never was."""
    start_s, end_s = window.start_s, window.start_s + window.length_s
    near = passage.during(start_s - _REST_S / 4, end_s + _REST_S)
    entered_s, lost, affected = near.entered_s, np.isinf(near.transit_s), near.transit_s > _HELD_S
    on_s = _first(entered_s, affected)
    yield start_s, on_s
    if window.name in _OUTAGES:
        yield start_s + _OUTAGE_S, _first(entered_s, ~lost & (entered_s > on_s))
    if window.name == "bandwidth":
        # What the cap has queued still waits when it is lifted, so that shows in the pace at which it leaves.
        left_s = (entered_s + near.transit_s)[~lost & (entered_s > on_s)]
        yield end_s, _first(left_s[:-1], np.diff(left_s) < _HELD_S)
    elif window.fault["kind"] != "link_flap":
        yield end_s, _first(entered_s, ~affected & (entered_s > on_s))


def _probe_paused(passage: Passage, planned_s: float, seen_s: float) -> bool:
    """Whether it was silent for most of the time by which an edge was late, as when a virtual machine is."""
    sent_s = passage.during(planned_s, seen_s).entered_s
    return bool(
        np.isfinite(seen_s) and np.diff([planned_s, *sent_s, seen_s]).max() > (seen_s - planned_s) / 2
    )


def _first(times_s: Floats, holds: Flags) -> float:
    """The first time from which it holds for several datagrams in a row."""
    if len(holds) < _IN_A_ROW:
        return np.inf
    found = np.flatnonzero(sliding_window_view(holds, _IN_A_ROW).all(axis=1))
    return float(times_s[found[0]]) if found.size else np.inf


def _edge_row(
    errors_ms: dict[str, list[float]], passages: Sequence[Passage], late: list[bool], problems: list[str]
) -> Row:
    """`late` says, of each edge past the target, whether the probe paused too."""
    every = [error for errors in errors_ms.values() for error in errors]
    gaps_ms = 1e3 * np.concatenate([np.diff(passage.entered_s) for passage in passages])
    detail = [f"{name}: {spread(errors)} of {len(errors)}" for name, errors in errors_ms.items()]
    detail.append(
        f"{len(late)} were late; at {sum(late)} of those the probe, which outranks the agent, paused too"
    )
    return Row(
        "a fault's edges against the plan",
        f"p99 {percentile(every, 99):.2f} ms over {len(every)} edges",
        f"p99 within {_MOST_ERROR_MS:g} ms",
        percentile(every, 99) <= _MOST_ERROR_MS and not problems,
        (*detail, f"the probe's own gap between datagrams: {spread(gaps_ms)}", *problems),
    )


def _outage_row(outages_ms: dict[str, list[float]]) -> Row:
    every = np.nan_to_num([length for lengths in outages_ms.values() for length in lengths], nan=np.inf)
    least, most = _OUTAGE_MS
    return Row(
        "a 50 ms outage on the wire",
        f"{every.min():.1f} to {every.max():.1f} ms over {len(every)} outages",
        f"{least:g} to {most:g} ms",
        bool(least <= every.min() and every.max() <= most),
        tuple(
            f"{name}: median {percentile(lengths, 50):.1f} ms, from {min(lengths):.1f} to {max(lengths):.1f}"
            for name, lengths in outages_ms.items()
        ),
    )
