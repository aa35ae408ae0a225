"""Scores a switchback's windows, and puts one contrast's blocks to the test."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

import numpy as np

from tailfault.analysis.contrast.evidence import Evidence, FailureEvidence, TimeEvidence
from tailfault.analysis.measure.conditions import Block, Contrast, PlayedSchedule, span_of
from tailfault.analysis.measure.ledger import Observations
from tailfault.analysis.measure.own_lag import charge_ms, could_explain, less_charge, net_fall
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.model.summary import EndpointEffect
from tailfault.analysis.stats import randomisation
from tailfault.analysis.stats.arrays import Flags, Floats, Indices
from tailfault.analysis.stats.percentiles import Scores, finite, median_of_known
from tailfault.analysis.stats.power import ALPHA, FULL_WINDOW, MATERIAL_EFFECT, min_blocks, sample_floor

PERCENTILES = (99.9, 99.0, 95.0, 90.0, 75.0, 50.0)
"""From its tail on, a window is scored by the first of these that background failures leave readable."""
_FAR, TAIL, _MEDIAN = (PERCENTILES.index(each) for each in (99.9, 99, 50))
_ENDLESS = 60.0
"""Added to a censored score, it stands for infinity, and no real ratio comes near half of it."""


@dataclass(frozen=True)
class WindowScores:
    """One workload's settled windows, scored once for all of its contrasts."""

    row_of: dict[int, int]
    observed: tuple[Observations, ...]
    timed: tuple[Scores, ...]
    failed: Indices
    at_risk: Indices
    lag_ms: Floats
    lasting_lag_ms: Floats

    @classmethod
    def of(cls, workload: MeasuredWorkload, schedule: PlayedSchedule) -> "WindowScores":
        windows = schedule.settled_windows
        spans = [span_of(window) for window in windows]
        ledger, observed = workload.ledger, workload.ledger.endpoints
        wait, *others = (
            each.scores(list(map(each.charges.tested, windows)), PERCENTILES) for each in observed
        )
        return cls(
            {window.index: row for row, window in enumerate(windows)},
            observed,
            (workload.stalls.charged_to(wait, windows), *others),
            *ledger.failures.tested(windows),
            *workload.lag.worst_and_lasting_in(spans),
        )


@dataclass(frozen=True)
class _Table:
    """One endpoint in the confirmed blocks. `log` is NaN throughout a block that takes no part."""

    observed: Observations
    percentile: float
    ms: Floats
    log: Floats
    lagged: Flags
    shaken: Flags
    samples: Indices
    lag_ms: Floats
    """As much of ours as could show in it."""


def gather(
    workload: MeasuredWorkload,
    scores: WindowScores,
    contrast: Contrast,
    schedule: PlayedSchedule,
    falling: bool = False,
) -> Evidence:
    compares = contrast.condition in schedule.variants
    tests = schedule.comparison_tests if compares else schedule.tests
    settled = schedule.blocks(contrast)
    problems = [next(filter(None, map(schedule.problem, block)), None) for block in settled]
    blocks = [block for block, problem in zip(settled, problems, strict=True) if problem is None]
    width = 1 + schedule.baselines(contrast)
    rows = np.array([[scores.row_of[w.index] for w in block] for block in blocks], np.intp).reshape(-1, width)
    redraws = randomisation.Redraws.of(len(blocks), schedule.manifest.seed, tests, width)
    lag_ms, lasting_ms = scores.lag_ms[rows], scores.lasting_lag_ms[rows]

    def may_void(count: int) -> bool:
        """Lag that strikes many blocks, whatever is on, is noise like any other to a shuffled test."""
        left = len(blocks) - count
        if not count or left >= max(0.75 * len(settled), min_blocks(tests, width - 1)):
            return True
        return min(randomisation.max_t([lag_ms, lasting_ms], redraws)) <= ALPHA / tests

    def tabulate(place: int, column: int) -> _Table:
        # One hiccup can make a p99, but only lasting lag moves a median.
        ours_ms = scores.observed[place].lag_share * (lasting_ms if column == _MEDIAN else lag_ms)
        return _tabulate(scores.observed[place], scores.timed[place], rows, ours_ms, may_void, column)

    def net(table: _Table) -> Floats:
        lasting = table.observed.lag_share * lasting_ms
        if falling:
            return net_fall(table.log, table.lag_ms, lasting)
        return less_charge(table.log, charge_ms(table.lag_ms, lasting))

    places, needed = range(len(scores.observed)), len(workload.ledger.timed)
    tails = [tabulate(place, TAIL) for place in places]
    far = [tabulate(place, _FAR) for place in places if _reaches_far(scores.timed[place].samples[rows])]
    tails += [table for table in far if table.percentile == PERCENTILES[_FAR]]
    tables = tails + [tabulate(place, _MEDIAN) for place in places]
    tested = list(map(net, tables))

    failed, at_risk = scores.failed[rows], scores.at_risk[rows]
    # Our lag explains a failure only where it is long enough to have made a timeout.
    half_timeout_ms = 1000 * workload.traffic.info.timeout_s / 2
    lagged = np.count_nonzero((lag_ms > half_timeout_ms) & (failed > 0), axis=1) > 0
    counted = ~lagged & (at_risk > 0).all(axis=1)
    shares = np.where(counted[:, None], failed / np.maximum(at_risk, 1), np.nan) * (-1 if falling else 1)

    failed_p, *timed_p = randomisation.max_t([shares, *tested], redraws)
    effects = list(map(_effect, tested))
    # A median is far steadier than a p99, so it shows sooner that something was done. One that moved only a
    # little is no sign of harm: it is paid for in the correction, but lends nothing.
    lends = [place < len(tails) or effect >= MATERIAL_EFFECT for place, effect in enumerate(effects)]
    p_value = min(failed_p, *compress(timed_p, lends))
    if not compares:
        failed_p, *timed_p[: len(tails)] = randomisation.max_t([shares, *tested[: len(tails)]], redraws)
    weighed = tuple(_weigh(*each, blocks, redraws) for each in zip(tables, timed_p, effects, strict=True))
    failures = workload.ledger.failures
    spans = [failures.charges.of(name) for name in (contrast.condition, contrast.baseline)]
    return Evidence(
        workload=workload,
        contrast=contrast,
        tests=tests,
        confirmed=tuple(blocks),
        baselines=width - 1,
        unconfirmed=tuple(filter(None, problems)),
        packets=schedule.packets(contrast.condition, workload.name),
        washout_ms=1000 * min((w.washout_end_s - w.end_s for block in settled for w in block), default=0),
        timed=weighed[:needed],
        further=weighed[needed : len(tails)],
        medians=weighed[len(tails) :],
        falling=falling,
        failures=FailureEvidence(
            failed_p,
            int(lagged.sum()),
            *failures.total(spans[0]),
            *failures.total(spans[1]),
            rise=_rise(failed[~lagged], at_risk[~lagged]),
            mostly_timeouts=workload.ledger.mostly_timeouts(spans[falling]),
        ),
        p_value=p_value,
    )


def _reaches_far(samples: Indices) -> bool:
    """Whether the blocks hold enough for a p99.9, and a window's differs from its p99."""
    enough = samples.sum() >= samples.shape[1] * sample_floor(PERCENTILES[_FAR])
    return bool(enough and np.median(samples) > FULL_WINDOW)


def _rise(failed: Indices, at_risk: Indices) -> float:
    own, usual = (
        failed[:, side].sum() / max(at_risk[:, side].sum(), 1) for side in (slice(1), slice(1, None))
    )
    return float(own - usual)


def _effect(log: Floats) -> float:
    return math.expm1(randomisation.shift(log))


def _tabulate(
    observed: Observations,
    scores: Scores,
    rows: Indices,
    lag_ms: Floats,
    may_void: Callable[[int], bool],
    first: int,
) -> _Table:
    # A fault can censor one window of a block. Two mean that controls fail too.
    unreadable = (np.isinf(scores.ms[rows]).sum(axis=1) >= 2).sum(axis=0)
    column = first + int(np.argmax(unreadable[first:] <= len(rows) / 4))
    ms, log = scores.ms[rows, column], scores.log[rows, column]
    explained = could_explain(lag_ms, np.exp(log))
    lagged = explained & may_void(int(explained.sum()))
    log[lagged | np.isnan(log).any(axis=1)] = np.nan
    shaken = explained & ~lagged
    return _Table(observed, PERCENTILES[column], ms, log, lagged, shaken, scores.samples[rows], lag_ms)


def _weigh(
    table: _Table, p_value: float, net_effect: float, blocks: list[Block], redraws: randomisation.Redraws
) -> TimeEvidence:
    kept = ~np.isnan(table.log[:, 0])
    figures, upper_bound = _figures(table, kept, redraws)
    return TimeEvidence(
        observed=table.observed,
        figures=figures,
        upper_bound=upper_bound,
        p_value=p_value,
        net_effect=net_effect,
        kept=tuple(compress(blocks, kept)),
        lagged_blocks=int(table.lagged.sum()),
        shaken_blocks=int(table.shaken.sum()),
        usual_lag_ms=median_of_known(table.lag_ms[kept]),
        samples=int(table.samples[kept, 0].sum()),
    )


def _figures(table: _Table, kept: Flags, redraws: randomisation.Redraws) -> tuple[EndpointEffect, bool]:
    """A censored score is only a floor, so each limit is found with such scores at their least favourable.

    Also whether the effect is only an upper bound.
    """
    signal, censored = table.observed, np.isinf(table.ms)
    is_fault = np.arange(censored.shape[1]) == 0
    # The failed share ranks censored windows. It is no time, so it must not swell the effect.
    floors = np.where(censored, np.minimum(table.log, math.log(signal.timeout_ms)), table.log)
    at_most = floors + _ENDLESS * (censored & is_fault)
    at_least = floors + _ENDLESS * (censored & ~is_fault)
    estimate = randomisation.shift(floors)
    limits = (randomisation.lower_limit(at_least, redraws), randomisation.upper_limit(at_most, redraws))
    low, high = (math.expm1(limit) if abs(limit) < _ENDLESS / 2 else None for limit in limits)
    figures = EndpointEffect(
        endpoint=signal.endpoint,
        percentile=table.percentile,
        control_ms=finite(median_of_known(table.ms[kept, 1:])),
        fault_ms=finite(median_of_known(table.ms[kept, 0])),
        effect=finite(math.expm1(estimate)),
        interval=(low, high) if kept.any() else None,
        lower_bound=randomisation.shift(at_most) > estimate + _ENDLESS / 4,
        worst_request=median_of_known(table.samples[kept].astype(float)) * (100 - table.percentile) < 100,
    )
    return figures, randomisation.shift(at_least) < estimate - _ENDLESS / 4
