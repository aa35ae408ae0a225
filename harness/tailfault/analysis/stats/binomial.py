"""Exact bounds on a share, for samples too small for a percentile to be read off them."""

import math

import numpy as np

from tailfault.analysis.stats.power import ALPHA, share_floor


def at_least(events: int, trials: int, chance: float) -> float:
    """P(X >= events) for X binomial."""
    if events <= 0 or chance >= 1:
        return float(events <= trials)
    if events > trials or chance <= 0:
        return 0.0
    if events <= trials * chance:
        return 1 - _upper_tail(trials - events + 1, trials, 1 - chance)
    return _upper_tail(events, trials, chance)


def _upper_tail(k: int, n: int, p: float) -> float:
    """For k past the mean, where terms fall so fast that those after a dozen deviations add nothing."""
    ways = math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
    first = ways + k * math.log(p) + (n - k) * math.log1p(-p)
    later = np.arange(k, min(n, k + 6 * math.isqrt(n) + 50))
    steps = np.log((n - later) / (later + 1)) + math.log(p) - math.log1p(-p)
    return math.exp(first) + float(np.exp(first + np.cumsum(steps)).sum())


def shows_more_than(share: float, events: int, trials: int) -> bool:
    """Whether so many events would be a one-in-twenty surprise if their true share were only `share`."""
    return at_least(events, trials, share) <= ALPHA


def breaches(allowed: float, events: int, trials: int) -> bool:
    """Whether the share is over `allowed`, in a sample that is large enough or by more than chance."""
    over = events > allowed * trials * (1 + 1e-12)
    return over and (trials >= share_floor(allowed) or shows_more_than(allowed, min(events, trials), trials))


def upper_bound(events: int, trials: int) -> float:
    """The largest true share that the sample allows, with 95% confidence (Clopper and Pearson's)."""
    low, high = events / trials, 1.0
    while high - low > 1e-4 * high:
        middle = (low + high) / 2
        if 1 - at_least(events + 1, trials, middle) > ALPHA:
            low = middle
        else:
            high = middle
    return high
