"""Harm that the test by windows missed, but that pooled figures show. It rules out an all-clear.

A fault that is severe in one window of ten, or for three requests in a thousand, moves no median window.
"""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from tailfault.analysis.contrast.evidence import ContrastEvidence, TimeEvidence
from tailfault.analysis.measure.ledger import Observations
from tailfault.analysis.measure.own_lag import AMPLIFIED
from tailfault.analysis.stats.arrays import Floats, Span, cuts
from tailfault.analysis.stats.binomial import shows_more_than
from tailfault.analysis.stats.percentiles import (
    USUAL,
    count_failed,
    count_over,
    median_of_known,
    nearest_rank,
)
from tailfault.analysis.stats.power import ALPHA, CLEAR_BELOW, MATERIAL_FAILED_SHARE, sample_floor
from tailfault.store.model import Window
from tailfault.wording import METRICS, counted, duration, measure, percent

_MARGIN = 1 + CLEAR_BELOW
_FEWEST_OUTLIERS = 3
_BAD_WINDOW = 1.5
"""Its worst observation is this many times that of a typical window."""
_WINDOWS_FOR_AN_EXCUSE = 30
"""A fault that is severe in one window of ten is expected to have three among so many."""


def pooled_harm(evidence: ContrastEvidence, timed: TimeEvidence) -> str | None:
    """The end of a sentence, if an endpoint is worse under the condition than under its baseline.

    In a comparison, either side may be the worse.
    """
    observed, contrast = timed.observed, evidence.contrast
    # Blocks that our own lag spoiled show nothing about the service.
    windows = {
        contrast.condition: [block[0] for block in timed.kept],
        contrast.baseline: [window for block in timed.kept for window in block[1:]],
    }
    for worse, other in [list(windows), list(windows)[::-1]][: 1 + evidence.two_sided]:
        unexcused = _less_excused(windows[worse], observed.charges.schedule.windows_of(other), observed)
        spans = {
            worse: observed.charges.of_windows(unexcused),
            other: observed.charges.of_windows(windows[other]),
        }
        ordered = {name: observed.pooled(own) for name, own in spans.items()}
        if not all(map(len, ordered.values())):
            return None
        ours_ms = _ours_ms(evidence, observed, spans[worse])
        for percentile in _worse_at(ordered[worse], ordered[other], timed, ours_ms):
            figures = [duration(nearest_rank(observed.under(name), percentile)) for name in (worse, other)]
            name = measure(observed.endpoint, percentile)
            return (
                f"over all windows {name} is {figures[0]} under {worse}, against {figures[1]} under {other}"
            )
        bound_ms = max(_MARGIN * ordered[other][-1], ordered[other][-1] + timed.negligible_ms) + ours_ms
        beyond, share = (
            count_over(ordered[worse], bound_ms) - count_failed(ordered[worse]),
            len(ordered[worse]) / sum(map(len, ordered.values())),
        )
        if beyond >= _FEWEST_OUTLIERS and share**beyond <= ALPHA:
            return (
                f"{counted(beyond, 'request')} under {worse} had a {METRICS[observed.endpoint]} of over "
                f"{duration(bound_ms)}, and none under {other}"
            )
    return None


def _less_excused(own: Sequence[Window], others: Sequence[Window], observed: Observations) -> list[Window]:
    """A service slows down now and then by itself, and one such window must not hold up an all-clear.

    So each bad window of the other side excuses one that is not much worse, and a long run excuses
    more. A window with a failure is never excused.
    """
    own_ms, other_ms = (np.array([_worst_ms(w, observed) for w in each]) for each in (own, others))
    bad_ms = _BAD_WINDOW * median_of_known(other_ms)
    matches = deque(np.sort(other_ms[np.isfinite(other_ms) & (other_ms > bad_ms)])[::-1])
    spare, excused = len(own) // _WINDOWS_FOR_AN_EXCUSE, set()
    for place in np.argsort(-own_ms):
        if not bad_ms < own_ms[place] < np.inf:
            continue
        if matches and own_ms[place] <= _BAD_WINDOW * matches[0]:
            matches.popleft()
        elif (spare := spare - 1) < 0:
            break
        excused.add(place)
    return [window for place, window in enumerate(own) if place not in excused]


def _worst_ms(window: Window, observed: Observations) -> float:
    """By the ledger, so that harm which spills into a control is its fault's, and excuses nothing."""
    parts = (observed.ms[cut] for cut in cuts(observed.at_s, observed.charges.of_windows([window])))
    return max((float(part.max()) for part in parts if len(part)), default=np.nan)


def more_misses(evidence: ContrastEvidence) -> str | None:
    """The same for deadline misses, which a small rise in time can multiply."""
    workload, contrast = evidence.workload, evidence.contrast
    if (deadline_s := workload.traffic.info.deadline_s) is None:
        return None
    observed = workload.ledger.observe("latency")
    own, usual = observed.under(contrast.condition), observed.under(contrast.baseline)
    if not len(own) or not len(usual):
        return None
    missed, usually = (count_over(each, 1000 * deadline_s) for each in (own, usual))
    ours_ms = _ours_ms(evidence, observed, observed.charges.of(contrast.condition))
    surely = count_over(own, 1000 * deadline_s + ours_ms)
    usual_share = usually / len(usual)
    rose = surely / len(own) >= max(_MARGIN * usual_share, usual_share + MATERIAL_FAILED_SHARE)
    if rose and shows_more_than(len(own) / (len(own) + len(usual)), surely, surely + usually):
        return f"{percent(missed / len(own))} of requests missed the deadline, against {percent(usual_share)}"
    return None


def _ours_ms(evidence: ContrastEvidence, observed: Observations, spans: Sequence[Span]) -> float:
    """The most that our own lag can have added to one observation."""
    return AMPLIFIED * observed.lag_share * float(evidence.workload.lag.worst_in(spans).max(initial=0))


def _worse_at(own: Floats, other: Floats, timed: TimeEvidence, ours_ms: float) -> Iterator[float]:
    tested = timed.figures.percentile or 0
    for percentile in USUAL:
        if min(len(own), len(other)) >= sample_floor(percentile):
            # Beyond the tested percentile one pause of ours is enough, and failures have a rule of their own.
            ms = nearest_rank(own, percentile) - ours_ms * (percentile > tested)
            usual_ms = nearest_rank(other, percentile)
            if np.isfinite(usual_ms if percentile <= tested else ms + usual_ms) and ms >= max(
                _MARGIN * usual_ms, usual_ms + timed.negligible_ms
            ):
                yield percentile
