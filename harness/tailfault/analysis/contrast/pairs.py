"""Two faults together against each alone: whether they compound, and what part of the harm each bears."""

from collections.abc import Iterator, Sequence

import numpy as np

from tailfault.analysis.measure.conditions import PlayedSchedule
from tailfault.analysis.measure.ledger import Observations
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.model.findings import PairEffect
from tailfault.analysis.model.summary import Attribution
from tailfault.analysis.stats.arrays import Floats
from tailfault.analysis.stats.percentiles import finite
from tailfault.analysis.stats.power import ADVISED_BLOCKS, ALPHA, MATERIAL_EFFECT
from tailfault.records import CONTROL
from tailfault.store.model import Window
from tailfault.wording import added, duration, percent, typical

_RESAMPLES = 4000


def weigh_pairs(
    workloads: Sequence[MeasuredWorkload], rows: Sequence[Attribution], schedule: PlayedSchedule
) -> Iterator[PairEffect]:
    pairs = {name: fault.parts for name, fault in schedule.manifest.faults.items() if fault.parts}
    for workload in workloads:
        own = {row.fault: row for row in rows if row.workload == workload.name and row.baseline == CONTROL}
        for name, (first, second) in pairs.items():
            yield _weigh(
                workload, (own[first], own[second], own[name]), schedule, len(pairs) * len(workloads)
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
        return _said(
            effect, f"Not tested: that takes at least {ADVISED_BLOCKS} sound blocks, and 35 are advised."
        )
    draws = np.random.default_rng(schedule.manifest.seed).integers(len(table), size=(_RESAMPLES, len(table)))
    redrawn = _medians(table[draws])
    if np.isinf(redrawn).any(axis=1).mean() > ALPHA / tests / 2:
        return _said(effect, "Not tested: too many windows ended in failures, which have no size to add up.")
    redrawn = redrawn[np.isfinite(redrawn).all(axis=1)]
    effect = _with_interaction(effect, np.array([control, one, other, both]), redrawn, tests)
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
    width = max(map(len, blocks.values()), default=len(conditions) + 1)
    sound = [each for each in blocks.values() if len(each) == width and not any(map(schedule.problem, each))]
    spans = [signal.charges.tested(window) for block in sound for window in block]
    table = signal.scores(spans, [percentile]).ms.reshape(-1, width)
    return table[~np.isnan(table).any(axis=1)]


def _medians(tables: Floats) -> Floats:
    """For each table, the median window with no fault, with each, and with both."""
    controls = np.median(tables[:, :, 3:].reshape(len(tables), -1), axis=1)
    return np.column_stack([controls, np.median(tables[:, :, :3], axis=1)])


def _interaction(medians: Floats) -> Floats:
    control, one, other, both = medians.T
    return np.asarray(both - one - other + control)


def _first_share(medians: Floats) -> Floats:
    control, one, other, both = medians.T
    return np.asarray(((one - control) + (both - other)) / (2 * (both - control)))


def _interval(values: Floats, alpha: float = ALPHA) -> tuple[float, float]:
    low, high = np.quantile(values, [alpha / 2, 1 - alpha / 2])
    return float(low), float(high)


def _with_interaction(effect: PairEffect, medians: Floats, redrawn: Floats, tests: int) -> PairEffect:
    interaction_ms = float(_interaction(medians))
    control, *_, both = medians
    low, high = _interval(_interaction(redrawn))
    strict_low, strict_high = _interval(_interaction(redrawn), ALPHA / tests)
    shown = strict_low * strict_high > 0 and abs(interaction_ms) >= MATERIAL_EFFECT * max(
        both - control, control
    )
    verdict = "not_shown" if not shown else "compound" if interaction_ms > 0 else "overlap"
    size = f"{added(interaction_ms)}; 95% interval {added(low)} to {added(high)}"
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
    figures = {"interaction_ms": interaction_ms, "interaction_interval": (low, high)}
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
