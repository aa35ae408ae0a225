"""Ping's output as round trips, each at the time when its probe was sent."""

from pathlib import Path

import numpy as np

from tailfault.analysis.stats.arrays import Floats
from tailfault.errors import BadInput
from tailfault.features.incident.evidence import (
    FileEvidence,
    Hints,
    MeasuredSeries,
    PathEvent,
    require_few_series,
)
from tailfault.features.incident.readers.ping_runs import PingLog, PingRun
from tailfault.inputs.files import InputFile
from tailfault.inputs.log_lines import Stamps
from tailfault.wording import counted, duration

_USUAL_INTERVAL_S = 1.0


def read_ping(file: InputFile, hints: Hints) -> FileEvidence:
    stamps = Stamps(file.path, hints.zone, hints.year)
    log = PingLog(file, stamps)
    runs = [run for run in log.runs if run.rtt_ms]
    _require_readable(log, file.path)
    if not runs:
        raise BadInput(f"{file.path}:{log.runs[0].line if log.runs else 1}: this ping output shows no probe")
    for run in runs:
        _require_every_reply(run, file.path)
    interval_s, notes = _interval(runs, hints)
    facts = _facts(log, runs, interval_s)
    times = _in_turn(runs, interval_s, notes)
    start_s = min(float(at_s[0]) for at_s in times)
    dated = stamps.basis == "date" and start_s > 0
    if not dated:
        times, start_s = [at_s - start_s for at_s in times], 0.0
    if stamps.basis == "time of day":
        notes.append("Its times have no date, so they count from its first probe.")
    if any(run.whole_seconds for run in runs):
        notes.append("Its stamps are whole seconds, so its times may be half a second out.")
    if unread := log.seen["unread"]:
        notes.append(f"No round trip could be read from {counted(unread, 'line')}; those count as lost.")
    if strays := log.seen["strays"] + sum(run.unmarked for run in runs):
        notes.append(
            f"Left out: {counted(strays, 'line')} with a number that is repeated or fits no probe. "
            "Did two pings write to this file?"
        )
    if runs[-1].received is None:
        notes.append("It lacks ping's header or summary, so probes lost at its very end may not show.")

    series = _series(runs, times, file.path)
    events = [event for pair in zip(runs, times, strict=True) for event in _too_big(*pair, interval_s)]
    end_s = max(float(at_s[-1]) for at_s in times) + interval_s
    notes = [*stamps.notes, *notes]
    return FileEvidence(
        kind="ping output",
        dated=dated,
        start_s=start_s,
        end_s=end_s,
        series=series,
        events=tuple(events),
        facts=facts,
        notes=tuple(notes),
        lists_probes=True,
    )


def _require_readable(log: PingLog, path: Path) -> None:
    """A reply that cannot be read would pass for a lost probe. One or two may be garbled."""
    unread, probes = log.seen["unread"], sum(len(run.rtt_ms) for run in log.runs)
    if unread > max(2, probes / 100):
        raise BadInput(
            f"{path}:{log.first_unread}: no round trip can be read from this reply, nor from {unread - 1:,} "
            "more; each needs one such as time=12.3 ms, which ping prints with a size of at least 16 bytes"
        )


def _require_every_reply(run: PingRun, path: Path) -> None:
    """With -q, -f or a filter, a missing line is no lost probe. One or two may be garbled."""
    shown = run.replies + run.unmarked
    if run.received is not None and run.received - shown > min(2, shown):
        raise BadInput(
            f"{path}:{run.line}: this run's summary counts {run.received:,} replies and its lines show "
            f"{shown:,}; record every line, without -q or -f and with a size of at least 16 bytes"
        )


def _stamped(run: PingRun) -> tuple[Floats, Floats]:
    """The probes whose sending time a line shows, and those times."""
    sent_s = np.array(run.sent_s)
    probes = np.flatnonzero(np.isfinite(sent_s))
    return probes.astype(float), sent_s[probes]


def _shown_interval(run: PingRun) -> float | None:
    probes, sent_s = _stamped(run)
    if len(probes) > 1 and not run.whole_seconds:
        return float(np.median(np.diff(sent_s) / np.diff(probes)))
    if len(probes) > 1 and sent_s[-1] - sent_s[0] >= 3:
        return float(np.polyfit(probes, sent_s - sent_s[0], 1)[0])
    if run.elapsed_s and len(run.rtt_ms) > 1:
        return run.elapsed_s / (len(run.rtt_ms) - 1)
    return None


def _interval(runs: list[PingRun], hints: Hints) -> tuple[float, list[str]]:
    if hints.interval_s and not any(run.sent_s for run in runs):
        return hints.interval_s, []
    if shown := [interval for interval in map(_shown_interval, runs) if interval and interval > 0]:
        return float(np.median(shown)), []
    if hints.interval_s:
        return hints.interval_s, []
    return _USUAL_INTERVAL_S, [
        "Nothing shows the time between probes, so it is taken as 1 s; see --interval."
    ]


def _in_turn(runs: list[PingRun], interval_s: float, notes: list[str]) -> list[Floats]:
    """Each run's sending times. One with no stamp stands right beside its neighbour."""
    placed = [_sending_times(run, interval_s) for run in runs]
    unplaced = sum(at_s is None for at_s in placed)
    if unplaced and len(runs) > 1:
        notes.append(
            f"With no time of their own, {unplaced:,} of its runs are laid end to end with the rest."
        )
    first = next((index for index, at_s in enumerate(placed) if at_s is not None), None)
    next_s = 0.0
    if first is not None and (at_s := placed[first]) is not None:
        next_s = at_s[0] - interval_s * sum(len(run.rtt_ms) for run in runs[:first])
    times = []
    for run, at_s in zip(runs, placed, strict=True):
        times.append(next_s + interval_s * np.arange(len(run.rtt_ms)) if at_s is None else at_s)
        next_s = times[-1][-1] + interval_s
    return times


def _sending_times(run: PingRun, usual_interval_s: float) -> Floats | None:
    probes, sent_s = _stamped(run)
    every = np.arange(len(run.rtt_ms), dtype=float)
    if not len(probes):
        return None if run.began_s is None else run.began_s + usual_interval_s * every
    interval_s = max(_shown_interval(run) or 0, 0) or usual_interval_s
    drift_s = sent_s - interval_s * probes
    if run.whole_seconds and np.ptp(drift_s) < 1.5:
        # A stamp is cut down to its second, so a steady beat says more than any one of them.
        drift_s = np.full(len(probes), (drift_s.min() + drift_s.max()) / 2 + 0.5)
    at_s: Floats = np.maximum.accumulate(np.interp(every, probes, drift_s) + interval_s * every)
    return at_s


def _series(runs: list[PingRun], times: list[Floats], path: Path) -> tuple[MeasuredSeries, ...]:
    by_target: dict[str, list[Floats]] = {}
    for run, at_s in zip(runs, times, strict=True):
        rtt_ms = np.array(run.rtt_ms)
        # A probe that was too big says nothing of loss, nor does one still on its way at Ctrl-C.
        unknown = list(run.too_big)
        if run.interrupted and len(rtt_ms) > 1 and np.isfinite(rtt_ms[-2]):
            unknown.append(-1)
        keep = np.ones(len(rtt_ms), bool)
        keep[unknown] = np.isfinite(rtt_ms[unknown])
        by_target.setdefault(run.target, []).append(np.stack([at_s[keep], rtt_ms[keep]]))
    require_few_series(len(by_target), path)
    series = []
    for number, parts in enumerate(by_target.values(), 1):
        at_s, rtt_ms = np.concatenate(parts, axis=1)
        order = np.argsort(at_s, kind="stable")
        label = f"target {number}" if len(by_target) > 1 else ""
        series.append(MeasuredSeries("rtt_ms", at_s[order], rtt_ms[order], label))
    return tuple(each for each in series if len(each.at_s))


def _too_big(run: PingRun, at_s: Floats, interval_s: float) -> list[PathEvent]:
    """One event for each stretch of refusals that no reply interrupts."""
    if not run.too_big:
        return []
    replies_before = np.cumsum(np.isfinite(run.rtt_ms))
    stretches: dict[int, list[int]] = {}
    for probe in sorted(run.too_big):
        stretches.setdefault(int(replies_before[probe]), []).append(probe)
    events = []
    for probes in stretches.values():
        mtu = min(filter(None, map(run.too_big.get, probes)), default=None)
        events.append(
            PathEvent("too_big", float(at_s[probes[0]]), float(at_s[probes[-1]]) + interval_s, mtu=mtu)
        )
    return events


def _facts(log: PingLog, runs: list[PingRun], interval_s: float) -> str:
    rtt_ms = np.concatenate([run.rtt_ms for run in runs])
    answered = rtt_ms[np.isfinite(rtt_ms)]
    parts = [f"{len(answered):,} {'reply' if len(answered) == 1 else 'replies'}"]
    if len(answered):
        parts[0] += f" in {duration(answered.min())} to {duration(answered.max())}"
    asides = {
        "with no reply": len(rtt_ms) - len(answered),
        "reported as unanswered": log.seen["unanswered"],
        "met an ICMP error": log.seen["errors"],
        "too big": sum(len(run.too_big) for run in runs),
    }
    parts += [f"{count:,} {words}" for words, count in asides.items() if count]
    if duplicates := log.seen["duplicates"] + sum(run.unmarked for run in runs):
        parts.append(f"{counted(duplicates, 'duplicate')} left out")
    within = f" in {len(runs):,} runs" if len(runs) > 1 else ""
    return (
        f"{counted(len(rtt_ms), 'probe')}{within}, {duration(1000 * interval_s)} apart: {', '.join(parts)}."
    )
