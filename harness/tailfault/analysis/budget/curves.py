"""A limit's figure at one level, with an interval that allows for windows that disagree."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from tailfault.analysis.binomial import upper_bound
from tailfault.analysis.budget.levels import Finding, Tally, counting, design_effect, judge
from tailfault.analysis.budget.results import Point, Ruling
from tailfault.analysis.percentiles import count_over, finite, nearest_rank, percentile_of
from tailfault.analysis.power import allowed_share
from tailfault.store.model import Objective

_Z = 1.96

_Figure = tuple[float | None, bool, tuple[float | None, float | None]]


def ruling_of(finding: Finding) -> Ruling:
    return "undecided" if finding.standing == "promising" else finding.standing


def point_of(level: float | None, objective: Objective, tallies: Sequence[Tally]) -> Point:
    windows, finding = counting(tallies), judge(tallies, allowed_share(objective))
    figure: _Figure = (None, False, (None, None))
    if windows:
        figure = _share(windows) if objective.percentile is None else _time(windows, objective.percentile)
    value, censored, interval = figure
    return Point(
        level=level,
        ruling=ruling_of(finding),
        confirmed=finding.confirmed,
        value=value,
        censored=censored,
        interval=interval,
        samples=sum(window.samples for window in windows),
        over=sum(window.over for window in windows),
        windows=len(windows),
        void=Counter(tally.void for tally in tallies if tally.void),
    )


def _time(windows: Sequence[Tally], percentile: float) -> _Figure:
    ordered = np.sort(np.concatenate([window.ms for window in windows]))
    found, count, share = percentile_of(ordered, percentile), len(ordered), percentile / 100
    beyond = [count_over(window.ms, nearest_rank(ordered, percentile)) for window in windows]
    effect = design_effect(beyond, [window.samples for window in windows])
    reach = _Z * math.sqrt(effect * count * share * (1 - share))
    low, high = (
        finite(ordered[rank - 1]) if 1 <= rank <= count else None
        for rank in (math.floor(count * share - reach), math.ceil(count * share + reach) + 1)
    )
    return found.ms, found.censored, (low, high)


def _share(windows: Sequence[Tally]) -> _Figure:
    over, samples = [window.over for window in windows], [window.samples for window in windows]
    effect = design_effect(over, samples)
    trials = max(1, round(sum(samples) / effect))
    events = trials * sum(over) / sum(samples)
    low = 1 - upper_bound(trials - math.floor(events), trials)
    return sum(over) / sum(samples), False, (low, upper_bound(math.ceil(events), trials))
