"""What is asked against what packets see: the same tests on the delay line, and on netem in QEMU.

`pytest tests/faults/test_fidelity.py -s` prints the figures.
"""

import itertools
import math
import statistics
import subprocess
import sys
from collections import Counter

import pytest
from pytest import approx

from tests.rigs.qemu_site import on_guests_site
from tests.rigs.trials import DIRECTIONS, Trial, play_trials

pytestmark = pytest.mark.timeout(900)

DELAY_LINE, NETEM = "the NFQUEUE delay line", "netem"
DEVIATIONS = 5
"""A right count strays further than this less than once in 100,000 runs."""
HEADER_BYTES = 14 + 20 + 8

TRIALS = {
    "none": Trial(None, count=100, rate=200),
    "2 ms": Trial({"kind": "delay", "delay": "2ms"}, count=100, rate=200),
    "20 ms": Trial({"kind": "delay", "delay": "20ms"}, count=100, rate=200),
    "1000 ms": Trial({"kind": "delay", "delay": "1s"}, count=3000, rate=2000, holds_s=1),
    "sparse jitter": Trial({"kind": "delay", "delay": "20ms", "jitter": "5ms"}, count=150, rate=100),
    "dense jitter": Trial({"kind": "delay", "delay": "20ms", "jitter": "10ms"}, count=500, rate=1000),
    "loss": Trial({"kind": "loss", "loss": "10%"}, count=3000, rate=2000),
    "bursts": Trial({"kind": "loss", "loss": "25%", "burst": 4}, count=5000, rate=2000),
    "reorder": Trial({"kind": "reorder", "share": "20%", "delay": "100ms"}, count=1500, rate=1500),
    "duplicate": Trial({"kind": "duplicate", "share": "20%"}, count=1500, rate=1500),
    "corrupt": Trial({"kind": "corrupt", "share": "20%"}, count=1500, rate=1500, size=1200),
    "cap": Trial(
        {"kind": "bandwidth", "rate": "4Mbit/s", "buffer": "100ms"}, count=1000, rate=800, size=1200
    ),
}
FAULTY = [name for name, trial in TRIALS.items() if trial.fault]


@pytest.fixture(
    scope="module",
    params=[DELAY_LINE, pytest.param(NETEM, marks=pytest.mark.xdist_group("guest"))],
    ids=["delay_line", "netem"],
)
def mechanism(request):
    return request.param


@pytest.fixture(scope="module")
def outcomes(rig, mechanism, request):
    if mechanism == NETEM:
        return request.getfixturevalue("guest").call(on_guests_site, play_trials, TRIALS)
    site = request.getfixturevalue("site")
    if has_netem(site):
        pytest.skip("this kernel has netem, so the agent does not choose the delay line")
    return play_trials(site, TRIALS)


@pytest.fixture(params=DIRECTIONS)
def seen(outcomes, request):
    """Each trial's outcome in one direction."""
    return {name: outcomes[name, request.param] for name in TRIALS}


@pytest.fixture
def check(request):
    def check(what, measured, asked, **tolerance):
        print(f"\n{request.node.callspec.id}: {what}: asked {asked:.4g}, seen {measured:.5g}", end=" ")
        assert measured == approx(asked, **tolerance), what

    return check


def has_netem(site):
    attempt = (
        "import pyroute2; route = pyroute2.IPRoute(); route.tc('add', 'netem', 1, 0x10000);"
        " route.tc('del', 'netem', 1, 0x10000)"
    )
    command = [*site.prefix("gw"), sys.executable, "-c", attempt]
    return subprocess.run(command, capture_output=True).returncode == 0


def binomial_margin(share, count):
    return DEVIATIONS * math.sqrt(share * (1 - share) / count)


def test_each_fault_is_confirmed_and_made_by_the_mechanism_under_test(seen, mechanism):
    assert {name: seen[name].delivery.problem for name in FAULTY} == dict.fromkeys(FAULTY)
    expected = {**dict.fromkeys(FAULTY, mechanism), "corrupt": DELAY_LINE, "cap": None}
    assert {name: seen[name].mechanism for name in FAULTY} == expected


@pytest.mark.parametrize("asked_ms", [2, 20, 1000])
def test_delay_is_within_5_percent_or_1_ms_at_the_median(seen, check, asked_ms):
    added_ms = seen[f"{asked_ms} ms"].flow.median_ms - seen["none"].flow.median_ms

    check("delay in ms", added_ms, asked_ms, rel=0.05, abs=1)


def test_a_second_of_delay_drops_nothing_with_over_1000_packets_in_flight(seen):
    flow = seen["1000 ms"].flow
    first_arrival_s = flow.arrivals[0][1]

    assert sum(at_s < first_arrival_s for at_s in flow.sent.values()) > 1200
    assert flow.numbers == list(flow.sent)


def test_jitter_is_uniform_around_the_delay(seen, check):
    delays_ms = [each - seen["none"].flow.median_ms for each in seen["sparse jitter"].flow.delays_ms]
    lowest, *_, highest = statistics.quantiles(delays_ms, n=10)

    assert min(delays_ms) > 14.5
    # With no jitter both would be 20. A busy machine only ever adds.
    check("lowest decile in ms", lowest, 16, abs=3)
    assert highest > 22


def test_jitter_wider_than_the_gap_between_packets_keeps_their_order(seen):
    flow = seen["dense jitter"].flow

    assert flow.numbers == list(flow.sent)
    assert statistics.pstdev(flow.delays_ms) > 1


def test_random_loss_is_within_its_binomial_interval_and_seldom_in_a_row(seen, check):
    flow = seen["loss"].flow

    check("share lost", len(flow.lost) / len(flow.sent), 0.1, abs=binomial_margin(0.1, len(flow.sent)))
    assert statistics.mean(flow.loss_bursts) < 1.3


def test_bursty_loss_has_its_share_and_its_mean_burst(seen, check):
    flow, share, burst = seen["bursts"].flow, 0.25, 4
    # Neighbours share a fate, so they count as fewer independent packets. Bursts are geometric in length.
    correlation = 1 - 1 / (burst * (1 - share))
    independent = len(flow.sent) * (1 - correlation) / (1 + correlation)
    burst_margin = DEVIATIONS * math.sqrt(burst * (burst - 1) / (len(flow.sent) * share / burst))

    check("share lost", len(flow.lost) / len(flow.sent), share, abs=binomial_margin(share, independent))
    check("mean burst", statistics.mean(flow.loss_bursts), burst, abs=burst_margin)


def test_a_share_of_packets_is_overtaken_and_none_is_lost(seen, check):
    flow = seen["reorder"].flow
    highest_yet = itertools.accumulate(flow.numbers, max)
    overtaken = [
        delay_ms
        for number, highest, delay_ms in zip(flow.numbers, highest_yet, flow.delays_ms, strict=True)
        if number < highest
    ]

    assert sorted(flow.numbers) == list(flow.sent)
    check("share overtaken", len(overtaken) / len(flow.sent), 0.2, abs=binomial_margin(0.2, len(flow.sent)))
    check("their delay in ms", statistics.median(overtaken), 100, rel=0.05)


def test_a_share_of_packets_arrives_twice_and_none_more_often(seen, check):
    flow = seen["duplicate"].flow
    copies = Counter(flow.numbers)
    twice = list(copies.values()).count(2)

    assert not flow.lost and max(copies.values()) == 2
    check("share doubled", twice / len(flow.sent), 0.2, abs=binomial_margin(0.2, len(flow.sent)))


def test_corrupted_packets_never_reach_the_application(seen, check):
    flow = seen["corrupt"].flow

    assert sum(not is_intact for _, _, is_intact in flow.arrivals) == 0
    check("share discarded", len(flow.lost) / len(flow.sent), 0.2, abs=binomial_margin(0.2, len(flow.sent)))


def test_a_cap_is_within_5_percent_of_its_rate(seen, check):
    """The rate counts whole Ethernet frames. It is the median over every stretch of 20 packets."""
    times_s = [at_s for _, at_s, _ in seen["cap"].flow.arrivals]
    stretch_s = statistics.median(later - at_s for at_s, later in zip(times_s, times_s[20:], strict=False))

    check("Mbit/s", 20 * (TRIALS["cap"].size + HEADER_BYTES) * 8 / stretch_s / 1e6, 4, rel=0.05)


def test_a_scope_leaves_other_flows_alone(seen):
    for name in FAULTY:
        bystander = seen[name].bystander
        assert bystander.numbers == list(bystander.sent), name
        assert bystander.median_ms == approx(seen["none"].flow.median_ms, abs=1), name
