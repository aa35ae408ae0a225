"""The randomisation test, for a schedule whose length was fixed beforehand.

It is exact and the stronger of the two, but may be read only once. See `blocks` for its tables.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from tailfault.analysis.stats.arrays import Floats, Indices
from tailfault.analysis.stats.blocks import BlockScores, EndpointTest, lower_limit
from tailfault.analysis.stats.power import ALPHA

_DRAWS = 9_999
_ENUMERATE_UP_TO = 20_000
_NORMAL_FROM_BLOCKS = 30
_SUMS_IN_A_GROUP = 256
_TIE = 1e-9


def shuffle_test(endpoints: Sequence[BlockScores], seed: int, tests: int) -> list[EndpointTest]:
    """Each p is corrected for the other endpoints. The contrast is one of a family of `tests`."""
    blocks, width = endpoints[0].tested.shape
    redraws = _Redraws.of(blocks, seed, tests, width)
    p_values = _max_t([endpoint.tested for endpoint in endpoints], redraws)
    return [
        EndpointTest(p_value, _interval(*endpoint.bounds, redraws))
        if endpoint.bounds
        else EndpointTest(p_value)
        for endpoint, p_value in zip(endpoints, p_values, strict=True)
    ]


def rank_sum_z(sample: Floats, others: Floats) -> float:
    """By how many standard errors `sample` outranks `others`, were all independent (Mann and Whitney's)."""
    m, n = len(sample), len(others)
    rank_sum = _mid_ranks(np.concatenate([sample, others]))[:m].sum()
    return float(rank_sum - m * (m + n + 1) / 2) / math.sqrt(m * n * (m + n + 1) / 12)


def _mid_ranks(values: Floats) -> Floats:
    ordered = np.sort(values, axis=None)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right") + 1) / 2


def _contributions(table: Floats) -> Floats:
    """What each window adds to z if it is taken for the condition. All zero where nothing differs."""
    usable = ~np.isnan(table).any(axis=1)
    centred = np.zeros(table.shape)
    ranks, width = _mid_ranks(table[usable]), table.shape[1]
    centred[usable] = ranks - ranks.sum(axis=1, keepdims=True) / width
    deviation = math.sqrt(np.vdot(centred, centred) / width)
    return centred / deviation if deviation else centred


@dataclass(frozen=True)
class _Redraws:
    """Other ways in which the shuffle could have gone. The first is the way that it went."""

    choices: NDArray[np.int8]
    """For each block, the column that each redraw takes for the condition."""
    width: int

    @classmethod
    @lru_cache(maxsize=2)
    def of(cls, blocks: int, seed: int, tests: int, width: int) -> "_Redraws":
        """All of them where they are few. Else enough that the smallest p survives the correction."""
        draws = max(_DRAWS, math.ceil(2 * tests / ALPHA))
        if width**blocks <= max(_ENUMERATE_UP_TO, draws):
            return cls(np.indices((width,) * blocks, dtype=np.int8).reshape(blocks, width**blocks), width)
        random = np.random.default_rng([abs(seed), blocks])
        choices = random.integers(width, size=(blocks, draws + 1), dtype=np.int8)
        choices[:, 0] = 0
        return cls(choices, width)

    @cached_property
    def _groups(self) -> list[tuple[slice, Indices]]:
        """A few blocks' choices as one number each, so that one look-up adds them all."""
        size = max(1, int(math.log(_SUMS_IN_A_GROUP, max(2, self.width))))
        groups = [slice(first, first + size) for first in range(0, len(self.choices), size)]
        return [(group, _as_digits(self.choices[group], self.width)) for group in groups]

    def z(self, table: Floats) -> Floats:
        totals, parts = np.zeros(self.choices.shape[1]), _contributions(table)
        for group, chosen in self._groups:
            totals += reduce(np.add.outer, parts[group]).take(chosen)
        return totals


def _as_digits(choices: NDArray[np.int8], base: int) -> Indices:
    numbers: Indices = base ** np.arange(len(choices), dtype=np.intp)[::-1] @ choices
    return numbers


def _max_t(tables: Sequence[Floats], redraws: _Redraws) -> list[float]:
    """Each endpoint's one-sided p, corrected for the others. The least of them is the contrast's."""
    z = [redraws.z(table) if _contributions(table).any() else None for table in tables]
    varying = [each for each in z if each is not None]
    if not varying:
        return [1.0] * len(tables)
    largest = np.max(varying, axis=0)
    return [1.0 if each is None else float((largest >= each[0] - _TIE).mean()) for each in z]


def _interval(for_low: Floats, for_high: Floats, redraws: _Redraws) -> tuple[float, float]:
    return _lower_limit(for_low, redraws), -_lower_limit(-for_high, redraws)


def _lower_limit(table: Floats, redraws: _Redraws) -> float:
    def rejected(candidate: float) -> bool:
        shifted = table.copy()
        shifted[:, 0] -= candidate
        return _one_sided_p(shifted, redraws) <= ALPHA / 2

    return lower_limit(table, rejected)


def _one_sided_p(table: Floats, redraws: _Redraws) -> float:
    if np.count_nonzero(~np.isnan(table).any(axis=1)) >= _NORMAL_FROM_BLOCKS:
        return NormalDist().cdf(-float(_contributions(table)[:, 0].sum()))
    z = redraws.z(table)
    return np.count_nonzero(z >= z[0] - _TIE) / len(z)
