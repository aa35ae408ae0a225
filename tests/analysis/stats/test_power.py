import subprocess
import sys

import pytest

from tailfault.analysis.stats.power import detectable, min_blocks, rough_below, sample_floor, share_floor


@pytest.mark.parametrize(
    ("tests", "blocks"), [(0, 3), (1, 3), (4, 4), (5, 5), (12, 5), (13, 6), (36, 6), (37, 7)]
)
def test_the_fewest_blocks(tests, blocks):
    assert min_blocks(tests) == blocks


@pytest.mark.parametrize(
    ("percentile", "floor", "rough"), [(95, 59, 200), (99, 299, 1000), (99.9, 2995, 10_000)]
)
def test_the_floors(percentile, floor, rough):
    assert (sample_floor(percentile), rough_below(percentile)) == (floor, rough)


def test_the_floor_of_a_share():
    assert [share_floor(limit) for limit in (0, 0.001, 0.01, 1)] == [1, 2995, 299, 1]


@pytest.mark.parametrize(
    ("schedule", "says"),
    [
        ((4, 14, 300, 1.5), "can blame nothing: 14 tests need at least 6 blocks"),
        ((6, 5, 300, 1.5), "use at least 8"),
        ((8, 5, 300, 1.5), "simulated runs of 8 blocks"),
        ((20, 14, 300, 1.5), "this run makes 14, so it will find less"),
        ((20, 5, 30, 1.5), "its worst request"),
        ((20, 5, 32, 1.6), "5-minute runs at 20 requests/s"),
        ((8, 1, 10, 1), "no figure applies"),
        ((8, 1, 40, 2), "no figure applies"),
        ((200, 1, 10, 1), "no figure applies"),
        ((20, 5, 0.3, 1.5), "will hold no request"),
    ],
)
def test_what_a_schedule_can_detect(schedule, says):
    assert says in detectable(*schedule)


def test_planning_does_not_load_numpy():
    program = "import sys, tailfault.analysis.stats.power; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
