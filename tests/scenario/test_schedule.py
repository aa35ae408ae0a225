from collections import Counter
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from tailfault.scenario.schedule import Condition, ScheduleSettings, WindowNeeds, make_schedule

BUSY = WindowNeeds(workloads=1, slowest_rps=200, request_s=0.03, longest_fault_s=0)


def schedule(faults=("a", "b"), needs=BUSY, seed=0, **settings):
    return make_schedule(
        ScheduleSettings.model_validate(settings), [Condition.of(name) for name in faults], needs, seed
    )


@given(st.integers(1, 12), st.integers(1, 6), st.integers(0, 2**53 - 1))
def test_every_block_holds_each_fault_once_and_two_controls(blocks, count, seed):
    faults = [f"fault{number}" for number in range(count)]
    made = schedule(faults, seed=seed, blocks=blocks)

    for block in range(blocks):
        conditions = Counter(window.condition for window in made.windows if window.block == block)
        assert conditions == {"control": 2, **dict.fromkeys(faults, 1)}
    assert all(one.washout_end_s == approx(after.start_s) for one, after in pairwise(made.windows))
    assert made.windows[-1].washout_end_s == approx(made.grid.duration_s)
    assert made == schedule(faults, seed=seed, blocks=blocks)


def test_the_shuffle_favours_no_place():
    places = Counter(window.index % 4 for window in schedule(blocks=2000).windows if window.condition == "a")
    assert all(count == approx(500, abs=70) for count in places.values()) and len(places) == 4


def test_an_open_schedule_fits_the_rate_the_requests_and_the_faults():
    def slot(**needs):
        settings = schedule(needs=BUSY._replace(**needs)).settings
        return settings.window, settings.washout

    assert slot() == (1.5, 0.5)
    assert slot(slowest_rps=20) == (5, 2)
    assert slot(request_s=2) == (8, 4)
    assert slot(longest_fault_s=4) == (6, 2)


def test_a_duration_holds_as_many_whole_blocks_as_fit():
    assert schedule(duration="60s").settings.blocks == 7
    assert schedule((), duration="60s").grid.duration_s == 60
