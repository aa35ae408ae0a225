"""Whether a steady run was still on its way up when it ended, so that its figures say nothing of the load.

Near saturation a batch or a backlog takes minutes to grow, and a limit holds until it has.
"""

import numpy as np

from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.stats.arrays import Floats, Span, divide
from tailfault.analysis.stats.percentiles import select
from tailfault.analysis.stats.power import MATERIAL_EFFECT
from tailfault.analysis.stats.randomisation import rank_sum_z

_SURE = 2.5
"""In standard errors, if observations were independent."""
_LEAST_BACKLOG = 0.001
"""In seconds of waiting gained each second. A load that is 0.1% over capacity gains this."""


def answer_s(workload: MeasuredWorkload, percentile: float) -> float:
    """How long this share of the answers took, or less."""
    traffic = workload.traffic
    return float(np.nan_to_num(select(traffic.column("latency_ms")[traffic.ok], percentile))) / 1000


def is_growing(workload: MeasuredWorkload, span: Span) -> bool:
    """Requests in flight rise while the first answers are under way, and after that only if times do."""
    if workload.service.collapsing or span.start_s < answer_s(workload, 50):
        return True
    ledger = workload.ledger
    first, _, last = divide(span, 3)
    least_ms = 1000 * _LEAST_BACKLOG * (last.start_s - first.start_s)
    times = [(each, least_ms) for each in (ledger.wait, ledger.whole) if each]
    paces = [(each, 0.0) for each in ledger.timed if each.endpoint == "tpot"]
    return any(_rose(each.pooled([first]), each.pooled([last]), least) for each, least in times + paces)


def _rose(before: Floats, after: Floats, least_ms: float) -> bool:
    """By a material step in the median, which a rank-sum test bears out."""
    if not len(before) or not len(after):
        return False
    was_ms, is_ms = select(before.copy(), 50), select(after.copy(), 50)
    material = is_ms > max((1 + MATERIAL_EFFECT) * was_ms, was_ms + least_ms)
    return material and rank_sum_z(after, before) > _SURE
