"""Faults that happened when they happened. With no shuffle, a slow-down can only be said to coincide."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tailfault.analysis.arrays import Floats, Span, divide
from tailfault.analysis.conditions import Contrast, History, span_of
from tailfault.analysis.percentiles import finite
from tailfault.analysis.power import CLEAR_BELOW, FULL_WINDOW
from tailfault.analysis.results import Attribution, EndpointEffect, FaultVerdict
from tailfault.analysis.signals import Signal
from tailfault.analysis.subject import Subject
from tailfault.analysis.verdicts import not_exercised
from tailfault.analysis.wording import counted, duration, listed, measure, percent
from tailfault.records import CONTROL
from tailfault.store.model import Window

PERCENTILE = 99.0
SUB_WINDOWS = 6
_MOST_WINDOWS = 2000


@dataclass(frozen=True)
class _Comparison:
    """One fault's window against the fault-free windows of its length, on one endpoint."""

    signal: Signal
    window: Window
    figures: EndpointEffect
    quiet_log: Floats
    fault_log: float
    samples: float

    @property
    def ceiling(self) -> float:
        """The score that must be exceeded."""
        return max(float(self.quiet_log.max()), float(np.median(self.quiet_log)) + math.log1p(CLEAR_BELOW))

    @property
    def coincided(self) -> bool:
        return self.fault_log > self.ceiling


def attribute_timeline(subjects: Sequence[Subject], history: History) -> list[Attribution]:
    return [_row(subject, contrast, history) for subject in subjects for contrast in history.contrasts]


def _parts(signal: Signal) -> int:
    # A stream records one gap for a whole window, so its gaps cannot be shared out among sub-windows.
    return 1 if signal.endpoint == "max_gap" else SUB_WINDOWS


def _score(signal: Signal, spans: Sequence[Span]) -> tuple[Floats, Floats]:
    """The median sub-window's time and score, for each span that has samples."""
    parts = _parts(signal)
    scores = signal.scores([part for span in spans for part in divide(span, parts)], [PERCENTILE])
    ms, log = scores.ms.reshape(-1, parts), scores.log.reshape(-1, parts)
    sampled = ~np.isnan(log).all(axis=1)
    if not sampled.any():
        return np.empty(0), np.empty(0)
    return np.nanmedian(ms[sampled], axis=1), np.nanmedian(log[sampled], axis=1)


def _tiles(spans: Sequence[Span], length_s: float) -> list[Span]:
    return [
        Span(span.start_s + place * length_s, span.start_s + (place + 1) * length_s)
        for span in spans
        for place in range(int(span.length_s / length_s + 1e-9))
    ]


def _compare(signal: Signal, window: Window, quiet: Sequence[Span]) -> _Comparison | None:
    span = span_of(window)
    fault_ms, fault_log = _score(signal, [span])
    if not len(fault_log):
        return None
    tiles = _tiles(quiet, span.length_s)
    quiet_ms, quiet_log = _score(signal, tiles[:: 1 + len(tiles) // _MOST_WINDOWS])
    if not len(quiet_log):
        return None
    floor_log = math.log(signal.timeout_ms) if math.isinf(fault_ms[0]) else fault_log[0]
    figures = EndpointEffect(
        endpoint=signal.endpoint,
        percentile=PERCENTILE,
        control_ms=finite(float(np.median(quiet_ms))),
        fault_ms=finite(fault_ms[0]),
        effect=math.expm1(floor_log - np.median(quiet_log)),
        interval=None,
        lower_bound=math.isinf(fault_ms[0]),
    )
    samples = len(signal.pooled([span])) / _parts(signal)
    return _Comparison(signal, window, figures, quiet_log, float(fault_log[0]), samples)


def _worst(comparisons: Sequence[_Comparison]) -> _Comparison | None:
    return max(comparisons, key=lambda each: (each.coincided, each.figures.effect or 0), default=None)


def _row(subject: Subject, contrast: Contrast, history: History) -> Attribution:
    """A fault that happened several times is judged by its worst window."""
    settled = history.windows_of(contrast.condition)
    confirmed = [window for window in settled if history.problem(window) is None]
    quiet = history.spans(contrast.baseline)
    per_endpoint = [
        _worst([found for window in confirmed if (found := _compare(signal, window, quiet))])
        for signal in subject.signals.timed
    ]
    comparisons = [each for each in per_endpoint if each]
    lead = _worst(comparisons)
    packets = history.packets(contrast.condition, subject.name)
    episodes = sum(window.condition != CONTROL for window in history.manifest.windows)
    chance = episodes / (episodes + len(lead.quiet_log)) if lead else None
    recovery_s = _recovery(lead, history) if lead and lead.coincided else None

    verdict: FaultVerdict
    if subject.problem:
        verdict, reason = "invalid", subject.problem
    elif settled and not confirmed:
        verdict, reason = "invalid", f"The fault was not confirmed: {history.problem(settled[0])}."
    elif packets == 0:
        verdict, reason = "invalid", not_exercised(contrast.condition, subject.name)
    elif not settled:
        verdict, reason = "inconclusive", "The run ended before this fault's window did."
    elif lead is None or chance is None:
        verdict = "inconclusive"
        reason = "Nothing to compare: it needs requests in its window and in a fault-free stretch as long."
    elif lead.coincided and (excuse := _explained_by_lag(lead, subject)):
        verdict, reason = "invalid", excuse
    else:
        verdict = "coincided" if lead.coincided else "not_coincided"
        reason = " ".join([_finding(lead, chance, recovery_s), *_circumstances(lead, subject, history)])

    return Attribution(
        workload=subject.name,
        fault=contrast.condition,
        baseline=contrast.baseline,
        verdict=verdict,
        reason=reason,
        **dict(lead.figures if lead else _no_figures(subject.signals.timed[0])),
        worst_request=lead is not None and lead.samples < FULL_WINDOW,
        p_value=None,
        control_failed_share=_failed_share(subject, quiet),
        fault_failed_share=_failed_share(subject, [span_of(window) for window in confirmed]),
        blocks=len(settled),
        void_blocks=len(settled) - len(confirmed),
        packets=packets or 0,
        endpoints=tuple(each.figures for each in comparisons),
        chance=chance,
        recovery_s=recovery_s,
    )


def _no_figures(signal: Signal) -> EndpointEffect:
    return EndpointEffect(
        endpoint=signal.endpoint,
        percentile=PERCENTILE,
        control_ms=None,
        fault_ms=None,
        effect=None,
        interval=None,
        lower_bound=False,
    )


def _failed_share(subject: Subject, spans: Sequence[Span]) -> float | None:
    failed, at_risk = subject.signals.failures(spans)
    return int(failed.sum()) / int(at_risk.sum()) if at_risk.sum() else None


def _explained_by_lag(lead: _Comparison, subject: Subject) -> str | None:
    lag_ms = float(np.median(subject.lag.worst_in(divide(span_of(lead.window), _parts(lead.signal)))))
    rise_ms = math.exp(lead.fault_log) - math.exp(np.median(lead.quiet_log))
    if lag_ms <= rise_ms / 2:
        return None
    return f"tailfault's own lag of {duration(lag_ms)} could explain the rise of {duration(rise_ms)}."


def _recovery(lead: _Comparison, history: History) -> float | None:
    """From the fault's end to the first sub-window that would not have stood out."""
    step_s = span_of(lead.window).length_s / SUB_WINDOWS
    steps = _tiles([Span(lead.window.end_s, history.horizon_s)], step_s)[:_MOST_WINDOWS]
    usual = np.flatnonzero(lead.signal.scores(steps, [PERCENTILE]).log[:, 0] <= lead.ceiling)
    return float(usual[0] * step_s) if len(usual) else None


def _finding(lead: _Comparison, chance: float, recovery_s: float | None) -> str:
    figures = lead.figures
    times = (
        f"{measure(figures.endpoint, PERCENTILE)} was {duration(figures.fault_ms)}, against "
        f"{duration(figures.control_ms)} in {counted(len(lead.quiet_log), 'fault-free window')}"
    )
    if not lead.coincided:
        return f"Nothing stood out: {times}. This test misses brief stalls and clears nothing."
    if recovery_s is None:
        recovery = "It was not seen to recover."
    else:
        recovery = f"It recovered {f'{duration(1000 * recovery_s)} after' if recovery_s else 'at'} the end."
    return f"While it was on, {times} (chance level {percent(chance)}). {recovery}"


def _circumstances(lead: _Comparison, subject: Subject, history: History) -> list[str]:
    window, span = lead.window, span_of(lead.window)
    failed, at_risk = subject.signals.failures([span])
    times = lead.signal.pooled([span])
    answered = times[np.isfinite(times)]
    worst = f"; the worst of the rest took {duration(answered[-1])}" if len(answered) else ""
    sentences = [f"{failed[0]:,} of {counted(at_risk[0], 'request')} failed{worst}."]
    overlapping = {
        other.condition
        for other in history.manifest.windows
        if other.start_s < window.end_s and window.start_s < other.washout_end_s
    } - {window.condition, CONTROL}
    if overlapping:
        sentences.append(f"It overlapped with {listed(sorted(overlapping))}.")
    return sentences
