"""Scores a switchback's windows, and puts one contrast's blocks to the test."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress, cycle

import numpy as np

from tailfault.analysis import ranks
from tailfault.analysis.arrays import Flags, Floats, Indices
from tailfault.analysis.conditions import Block, Contrast, History, span_of, spans_by_side
from tailfault.analysis.evidence import Evidence, FailureEvidence, TimeEvidence
from tailfault.analysis.own_lag import charge_ms, could_explain, less_charge, net_fall
from tailfault.analysis.percentiles import finite, median_of_known
from tailfault.analysis.power import ALPHA, MATERIAL_EFFECT, min_blocks
from tailfault.analysis.results import EndpointEffect
from tailfault.analysis.signals import Scores, Signal
from tailfault.analysis.subject import Subject

PERCENTILES = (99.0, 95.0, 90.0, 75.0, 50.0)
"""A window is scored by the first of these that background failures leave readable."""
_MEDIAN = PERCENTILES.index(50)
_ENDLESS = 60.0
"""Added to a censored score, it stands for infinity, and no real ratio comes near half of it."""


@dataclass(frozen=True)
class WindowScores:
    """One workload's settled windows, scored once for all of its contrasts."""

    row_of: dict[int, int]
    timed: tuple[Scores, ...]
    failed: Indices
    at_risk: Indices
    lag_ms: Floats
    lasting_lag_ms: Floats

    @classmethod
    def of(cls, subject: Subject, history: History) -> "WindowScores":
        windows = history.settled_windows
        spans = [span_of(window) for window in windows]
        wait, *others = (signal.scores(spans, PERCENTILES) for signal in subject.signals.timed)
        return cls(
            {window.index: row for row, window in enumerate(windows)},
            (subject.stalls.charged_to(wait, windows), *others),
            *subject.signals.failures(spans),
            *subject.lag.worst_and_lasting_in(spans),
        )


@dataclass(frozen=True)
class _Table:
    """One endpoint in the confirmed blocks. `log` is NaN throughout a block that takes no part."""

    percentile: float
    ms: Floats
    log: Floats
    median_log: Floats
    lagged: Flags
    shaken: Flags
    samples: Indices


def gather(
    subject: Subject, scores: WindowScores, contrast: Contrast, history: History, falling: bool = False
) -> Evidence:
    compares = contrast.condition in history.variants
    tests = history.comparison_tests if compares else history.tests
    settled = history.blocks(contrast)
    problems = [next(filter(None, map(history.problem, block)), None) for block in settled]
    blocks = [block for block, problem in zip(settled, problems, strict=True) if problem is None]
    width = 1 + history.baselines(contrast)
    rows = np.array([[scores.row_of[w.index] for w in block] for block in blocks], np.intp).reshape(-1, width)
    redraws = ranks.Redraws.of(len(blocks), history.manifest.seed, tests, width)
    lag_ms, lasting_ms = scores.lag_ms[rows], scores.lasting_lag_ms[rows]

    def may_void(count: int) -> bool:
        """Lag that strikes many blocks, whatever is on, is noise like any other to a shuffled test."""
        left = len(blocks) - count
        if not count or left >= max(0.75 * len(settled), min_blocks(tests, width - 1)):
            return True
        return min(ranks.max_t([lag_ms, lasting_ms], redraws)) <= ALPHA / tests

    def net(log: Floats, worst_ms: Floats) -> Floats:
        if falling:
            return net_fall(log, worst_ms, lasting_ms)
        return less_charge(log, charge_ms(worst_ms, lasting_ms))

    tables = [_tabulate(timed, rows, lag_ms, may_void) for timed in scores.timed]
    tails = [net(table.log, lag_ms) for table in tables]
    medians = [net(table.median_log, lag_ms) for table in tables]
    if compares:
        # One hiccup can make a p99, but only lasting lag moves a median.
        middles = [_tabulate(timed, rows, lasting_ms, may_void, _MEDIAN) for timed in scores.timed]
        tables, tails, medians = tables + middles, tails + [net(each.log, lasting_ms) for each in middles], []

    failed, at_risk = scores.failed[rows], scores.at_risk[rows]
    # Our lag explains a failure only where it is long enough to have made a timeout.
    half_timeout_ms = 1000 * subject.traffic.info.timeout_s / 2
    lagged = np.count_nonzero((lag_ms > half_timeout_ms) & (failed > 0), axis=1) > 0
    counted = ~lagged & (at_risk > 0).all(axis=1)
    shares = np.where(counted[:, None], failed / np.maximum(at_risk, 1), np.nan) * (-1 if falling else 1)

    *timed_p, failed_p = ranks.max_t([*tails, shares], redraws)
    weighed = tuple(
        _weigh(signal, table, p_value, _effect(tested), blocks, lag_ms, redraws)
        for signal, table, p_value, tested in zip(cycle(subject.signals.timed), tables, timed_p, tails)
    )
    return Evidence(
        subject=subject,
        contrast=contrast,
        tests=tests,
        confirmed=tuple(blocks),
        baselines=width - 1,
        unconfirmed=tuple(filter(None, problems)),
        packets=history.packets(contrast.condition, subject.name),
        washout_ms=1000 * min((w.washout_end_s - w.end_s for block in settled for w in block), default=0),
        timed=weighed[: len(scores.timed)],
        medians=weighed[len(scores.timed) :],
        falling=falling,
        failures=FailureEvidence(
            p_value=failed_p,
            lagged_blocks=int(lagged.sum()),
            fault_failed=int(failed[~lagged, 0].sum()),
            fault_requests=int(at_risk[~lagged, 0].sum()),
            control_failed=int(failed[~lagged, 1:].sum()),
            control_requests=int(at_risk[~lagged, 1:].sum()),
        ),
        p_value=_joint_p([*tails, shares], medians, redraws),
    )


def _joint_p(endpoints: list[Floats], medians: list[Floats], redraws: ranks.Redraws) -> float:
    """A median is far steadier than a p99, so it shows sooner that a fault did something.

    One that rose only a little is no sign of harm. It is paid for in the correction, but lends nothing.
    """
    p_values = ranks.max_t([*medians, *endpoints], redraws)
    counts = [_effect(table) >= MATERIAL_EFFECT for table in medians] + [True] * len(endpoints)
    return min(compress(p_values, counts))


def _effect(log: Floats) -> float:
    return math.expm1(ranks.shift(log))


def _tabulate(
    scores: Scores, rows: Indices, lag_ms: Floats, may_void: Callable[[int], bool], first: int = 0
) -> _Table:
    # A fault can censor one window of a block. Two mean that controls fail too.
    unreadable = (np.isinf(scores.ms[rows]).sum(axis=1) >= 2).sum(axis=0)
    column = first + int(np.argmax(unreadable[first:] <= len(rows) / 4))
    ms, log = scores.ms[rows, column], scores.log[rows, column]
    explained = could_explain(lag_ms, np.exp(log))
    lagged = explained & may_void(int(explained.sum()))
    log[lagged | np.isnan(log).any(axis=1)] = np.nan
    median_log = np.where(np.isnan(log), np.nan, scores.log[rows, _MEDIAN])
    return _Table(PERCENTILES[column], ms, log, median_log, lagged, explained & ~lagged, scores.samples[rows])


def _weigh(
    signal: Signal,
    table: _Table,
    p_value: float,
    net_effect: float,
    blocks: list[Block],
    lag_ms: Floats,
    redraws: ranks.Redraws,
) -> TimeEvidence:
    kept = ~np.isnan(table.log[:, 0])
    kept_blocks = tuple(compress(blocks, kept))
    fault_spans, control_spans = spans_by_side(kept_blocks)
    figures, upper_bound = _figures(signal, table, kept, redraws)
    return TimeEvidence(
        figures=figures,
        upper_bound=upper_bound,
        p_value=p_value,
        net_effect=net_effect,
        kept=kept_blocks,
        lagged_blocks=int(table.lagged.sum()),
        shaken_blocks=int(table.shaken.sum()),
        usual_lag_ms=median_of_known(lag_ms[kept]),
        usual_samples=median_of_known(table.samples[kept].astype(float)),
        pooled_control_ms=signal.pooled_percentile(control_spans, table.percentile),
        pooled_fault_ms=signal.pooled_percentile(fault_spans, table.percentile),
    )


def _figures(
    signal: Signal, table: _Table, kept: Flags, redraws: ranks.Redraws
) -> tuple[EndpointEffect, bool]:
    """A censored score is only a floor, so each limit is found with such scores at their least favourable.

    Also whether the effect is only an upper bound.
    """
    censored = np.isinf(table.ms)
    is_fault = np.arange(censored.shape[1]) == 0
    # The failed share ranks censored windows. It is no time, so it must not swell the effect.
    floors = np.where(censored, np.minimum(table.log, math.log(signal.timeout_ms)), table.log)
    at_most = floors + _ENDLESS * (censored & is_fault)
    at_least = floors + _ENDLESS * (censored & ~is_fault)
    estimate = ranks.shift(floors)
    limits = (ranks.lower_limit(at_least, redraws), ranks.upper_limit(at_most, redraws))
    low, high = (math.expm1(limit) if abs(limit) < _ENDLESS / 2 else None for limit in limits)
    figures = EndpointEffect(
        endpoint=signal.endpoint,
        percentile=table.percentile,
        control_ms=finite(median_of_known(table.ms[kept, 1:])),
        fault_ms=finite(median_of_known(table.ms[kept, 0])),
        effect=finite(math.expm1(estimate)),
        interval=(low, high) if kept.any() else None,
        lower_bound=ranks.shift(at_most) > estimate + _ENDLESS / 4,
    )
    return figures, ranks.shift(at_least) < estimate - _ENDLESS / 4
