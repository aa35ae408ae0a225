"""Two faults together against each alone: whether they compound, and what part of the harm each bears."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.measure.ledger import Observations
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.model.findings import PairEffect
from tailfault.analysis.model.summary import Attribution
from tailfault.analysis.stats.arrays import Floats
from tailfault.analysis.stats.blocks import BlockScores, shift
from tailfault.analysis.stats.percentiles import finite
from tailfault.analysis.stats.power import ADVISED_BLOCKS, ALPHA, CLEAR_BELOW, CONTROLS, MATERIAL_EFFECT
from tailfault.records import CONTROL
from tailfault.store.model import Window
from tailfault.wording import added, duration, percent, typical

_RESAMPLES = 4000
_ADVISED_BLOCKS = 35


def weigh_pairs(
    workloads: Sequence[MeasuredWorkload], rows: Sequence[Attribution], schedule: PlayedSchedule
) -> Iterator[PairEffect]:
    pairs = {name: fault.parts for name, fault in schedule.manifest.faults.items() if fault.parts}
    for workload in workloads:
        own = {row.fault: row for row in rows if row.workload == workload.name and row.baseline == CONTROL}
        for name, (first, second) in pairs.items():
            yield _weigh(
                workload, (own[first], own[second], own[name]), schedule, 2 * len(pairs) * len(workloads)
            )


def _weigh(
    workload: MeasuredWorkload, rows: Sequence[Attribution], schedule: PlayedSchedule, tests: int
) -> PairEffect:
    first, second, joint = rows
    ledger = workload.ledger
    signal = ledger.wait if joint.endpoint == "failed" else ledger.observe(joint.endpoint)
    percentile = joint.percentile or 99.0
    table = _block_table(signal, percentile, [row.fault for row in rows], schedule)
    control, one, other, both = _medians(table[None])[0] if len(table) else np.full(4, np.nan)
    effect = PairEffect(
        workload=workload.name,
        pair=joint.fault,
        faults=(first.fault, second.fault),
        endpoint=signal.endpoint,
        percentile=percentile,
        blocks=len(table),
        control_ms=finite(control),
        alone_ms=(finite(one), finite(other)),
        together_ms=finite(both),
        verdict="untested",
        reason="",
        worst_request=joint.worst_request,
    )
    if invalid := next((row for row in rows if row.verdict == "invalid"), None):
        return _said(effect, f"Not tested, since {invalid.fault} could not be judged. {invalid.reason}")
    if len(table) < ADVISED_BLOCKS:
        untested = effect.model_copy(update={"blocks_to_settle": _ADVISED_BLOCKS})
        return _said(untested, f"Not tested: that takes at least {ADVISED_BLOCKS} sound blocks.")
    draws = np.random.default_rng(schedule.manifest.seed).integers(len(table), size=(_RESAMPLES, len(table)))
    redrawn = _medians(table[draws])
    if np.isinf(redrawn).any(axis=1).mean() > ALPHA / tests:
        return _said(effect, "Not tested: too many windows ended in failures, which have no size to add up.")
    redrawn = redrawn[np.isfinite(redrawn).all(axis=1)]
    effect = _with_interaction(effect, table, schedule, tests)
    if joint.verdict == "blamed" and not joint.lower_bound:
        return _with_shares(effect, np.array([control, one, other, both]), redrawn)
    return effect


def _block_table(
    signal: Observations, percentile: float, conditions: Sequence[str], schedule: PlayedSchedule
) -> Floats:
    """A row for each sound block: the percentile under each condition, and then in its controls."""
    blocks: dict[int | None, list[Window]] = {}
    for condition in (*conditions, CONTROL):
        for window in schedule.windows_of(condition):
            blocks.setdefault(window.block, []).append(window)
    width = len(conditions) + CONTROLS
    sound = [each for each in blocks.values() if len(each) == width and not any(map(schedule.void, each))]
    spans = [signal.charges.tested(window) for block in sound for window in block]
    table = signal.scores(spans, [percentile]).ms.reshape(-1, width)
    return table[~np.isnan(table).any(axis=1)]


def _medians(tables: Floats) -> Floats:
    """For each table, the median window with no fault, with each, and with both."""
    controls = np.median(tables[:, :, 3:].reshape(len(tables), -1), axis=1)
    return np.column_stack([controls, np.median(tables[:, :, :3], axis=1)])


def _first_share(medians: Floats) -> Floats:
    control, one, other, both = medians.T
    return np.asarray(((one - control) + (both - other)) / (2 * (both - control)))


def _interval(values: Floats) -> tuple[float, float]:
    low, high = np.quantile(values, [ALPHA / 2, 1 - ALPHA / 2])
    return float(low), float(high)


def _with_interaction(effect: PairEffect, table: Floats, schedule: PlayedSchedule, tests: int) -> PairEffect:
    """If their harms just add up, both together and a control take as long as the one and the other do."""
    # The earlier and the later control take turns, so that drift favours neither side.
    controls = table[np.arange(len(table)), 3 + np.arange(len(table)) % CONTROLS]
    sums = np.column_stack([table[:, 2] + controls, table[:, 0] + table[:, 1]])
    log = np.where(np.isfinite(sums).all(axis=1, keepdims=True), np.log(sums), np.nan)
    more, less = (
        schedule.test([each], tests)[0] for each in (BlockScores(log, (log, log)), BlockScores(-log))
    )
    control, one, other, both = _medians(table[None])[0]
    interaction_ms, low, high = (
        float((one + other) * np.expm1(each)) for each in (shift(log), *more.interval)
    )
    p_value = (more if interaction_ms > 0 else less).p_value
    shown = p_value <= ALPHA / tests and abs(interaction_ms) >= MATERIAL_EFFECT * max(both - control, control)
    verdict = "not_shown" if not shown else "compound" if interaction_ms > 0 else "overlap"
    is_bounded = max(map(abs, more.interval)) < math.log1p(CLEAR_BELOW)
    interval = (low, high) if np.isfinite(more.interval).all() else None
    size = added(interaction_ms) + (f"; 95% interval {added(low)} to {added(high)}" if interval else "")
    finding = {
        "compound": "more than the sum of their parts",
        "overlap": "less than the sum of their parts",
        "not_shown": "not shown to differ from the sum of their parts",
    }[verdict]
    name = typical(effect.endpoint, effect.percentile, effect.worst_request)
    reason = (
        f"Together they moved {name} from {duration(control)} to "
        f"{duration(both)}, which is {finding} ({size})."
    )
    figures = {
        "interaction_ms": interaction_ms,
        "interaction_interval": interval,
        "blocks_to_settle": None
        if shown or is_bounded
        else max(_ADVISED_BLOCKS, len(table) + ADVISED_BLOCKS),
    }
    return effect.model_copy(update={"verdict": verdict, "reason": reason, **figures})


def _with_shares(effect: PairEffect, medians: Floats, redrawn: Floats) -> PairEffect:
    """A share of a joint effect that may be nothing could be anything."""
    if (redrawn[:, 3] <= redrawn[:, 0]).any():
        return effect
    share = float(_first_share(medians))
    low, high = _interval(_first_share(redrawn))
    first, second = effect.faults
    reason = (
        f"{effect.reason} {first} bears {percent(share)} of it ({percent(low)} to {percent(high)}), "
        f"and {second} {percent(1 - share)}."
    )
    figures = {"shares": (share, 1 - share), "first_share_interval": (low, high)}
    return effect.model_copy(update={"reason": reason, **figures})


def _said(effect: PairEffect, reason: str) -> PairEffect:
    return effect.model_copy(update={"reason": reason})
