"""The betting test, for a run that ends when it knows. It may be read after every block.

If the condition changes nothing, its window is as likely to be any of its block's. So for any g,

    g(the condition's score) / the mean of g over the block's windows

is a fair payout on a stake of 1, and wealth that is staked again on each block ever reaches 1/p with a chance
of at most p (Ville's inequality). The most wealth so far is used, so later blocks take no finding back.

Scores are logarithms, and g is exp(sharpness x score). See `blocks` for the tables.
"""

from collections.abc import Sequence

import numpy as np

from tailfault.analysis.stats.arrays import Floats
from tailfault.analysis.stats.blocks import BlockScores, EndpointTest, lower_limit
from tailfault.analysis.stats.power import ALPHA

_SHARPNESS = np.array([5.0, 15.0, 45.0])
_STAKES = np.array([0.7, 0.8, 0.95])
"""Three bets share the wealth: a blunt one suits noisy scores, and a sharp one steady scores. Each holds some
back, so that one odd window can't lose it all."""
_BEYOND_DOUBT = 3.0
"""Scores this far apart win even the bluntest bet all that it can."""
_MOST_LOG_WEALTH = 300.0


def betting_test(endpoints: Sequence[BlockScores]) -> list[EndpointTest]:
    """Each p is its endpoint's own. `together` gives the contrast's."""
    found = []
    for tested, bounds in endpoints:
        wealth = _Bets(tested).wealth()
        result = EndpointTest(1 / float(wealth.max(initial=1)), wealth=wealth / len(endpoints))
        if bounds:
            result = result._replace(interval=(_lower_limit(bounds[0]), -_lower_limit(-bounds[1])))
        found.append(result)
    return found


class _Bets:
    def __init__(self, table: Floats) -> None:
        self._blocks, self._width = table.shape
        self._usable = ~np.isnan(table).any(axis=1)
        sharpened = table[self._usable][:, :, None] * _SHARPNESS
        self._log_odds = sharpened[:, 0] - np.logaddexp.reduce(sharpened[:, 1:], axis=1)

    def wealth(self, less: float = 0) -> Floats:
        """After each block, when betting that the condition scores over `less` higher."""
        share = (1 + np.tanh((self._log_odds - less * _SHARPNESS) / 2)) / 2
        gains = np.zeros((self._blocks, len(_SHARPNESS)))
        gains[self._usable] = np.log1p(_STAKES * (self._width * share - 1))
        wealth: Floats = np.exp(np.minimum(gains.cumsum(axis=0), _MOST_LOG_WEALTH)).sum(axis=1)
        return wealth / len(_SHARPNESS)


def _lower_limit(table: Floats) -> float:
    bets = _Bets(table)
    return lower_limit(table, lambda less: bool(bets.wealth(less).max() >= 2 / ALPHA), _BEYOND_DOUBT)
