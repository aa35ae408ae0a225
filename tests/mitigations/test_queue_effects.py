"""What the mitigations that are queues do to real packets, in the built-in lab and on a user's router."""

import os
import signal
import time

import pytest
from pytest import approx

from tailfault.errors import EnvironmentFailure
from tests.rigs.networks import SERVER_V6
from tests.rigs.remedies import numbered, play_windows, remedy_steps

BLOAT = {"kind": "queue_bloat", "rate": "10Mbit/s", "buffer": "100ms"}
BLOAT_BOTH_WAYS = {**BLOAT, "direction": "both"}
FLOOD = {"kind": "bulk_flood", "protocol": "udp", "rate": "6Mbit/s", "bottleneck": "3Mbit/s"}
"""Its buffer of 30 kB takes 80 ms to drain."""
CLASS = {"kind": "service_class"}
BY_DSCP = {**CLASS, "dscp": "AF41"}
SHORT = {"kind": "right_sized_buffer", "buffer": "20ms"}
WAN = "router-a wan out"


@pytest.fixture(scope="module")
def in_the_lab(two_site):
    windows = {
        "class": (BLOAT, CLASS),
        "short": (BLOAT, SHORT),
        "none": (BLOAT, None),
        "flood": (FLOOD, BY_DSCP),
    }
    return play_windows(two_site, windows)


@pytest.fixture(scope="module")
def on_a_router(router):
    windows = {
        "class": (BLOAT_BOTH_WAYS, CLASS),
        "dscp": (BLOAT_BOTH_WAYS, BY_DSCP),
        "unmarked": (BLOAT_BOTH_WAYS, {**BY_DSCP, "mark": False}),
        "short": (BLOAT_BOTH_WAYS, SHORT),
        "none": (BLOAT_BOTH_WAYS, None),
    }
    return play_windows(router, windows)


@pytest.fixture(params=["in_the_lab", "on_a_router"])
def windows(rig, request):
    return request.getfixturevalue(request.param)


def assert_confirmed(tried):
    assert len(tried.deliveries) == 2
    for delivery in tried.deliveries:
        assert delivery.confirmed, delivery.problem
        assert delivery.packets["probe"] > 0 and delivery.packets["idle"] == 0


def test_a_class_lets_the_workload_past_a_queue_that_the_rest_still_waits_in(windows):
    tried = windows["class"]

    assert_confirmed(tried)
    assert tried.probe.forward_ms < 15 and tried.probe.loss == 0
    assert tried.other.forward_ms == approx(100, rel=0.3)


def test_a_short_buffer_wins_over_the_faults_and_the_filler_backs_off(windows):
    tried = windows["short"]

    assert_confirmed(tried)
    assert 3 < tried.probe.forward_ms < 35
    assert tried.probe.loss < 0.2


def test_a_later_window_without_a_mitigation_has_the_whole_fault(windows):
    tried = windows["none"]

    assert (tried.probe.forward_ms, tried.other.forward_ms) == approx((100, 100), rel=0.3)
    assert tried.probe.loss == 0


def test_bulk_traffic_borrows_what_the_class_leaves(in_the_lab):
    tried = in_the_lab["flood"]

    assert_confirmed(tried)
    assert tried.probe.forward_ms < 25 and tried.probe.loss == 0
    assert tried.other.forward_ms > 50
    assert tried.median(WAN, "link_use") > 0.6  # it is guaranteed 0.2


def test_when_both_want_more_each_gets_its_share(two_site):
    windows = {"both": (None, {**CLASS, "rate": "2Mbit/s", "share": "75%", "buffer": "50ms"})}

    (tried,) = play_windows(two_site, windows, rate=250, size=1208).values()  # each offers 2.5 Mbit/s

    assert (1 - tried.probe.loss, 1 - tried.other.loss) == approx((1.5 / 2.5, 0.5 / 2.5), abs=0.15)


def test_telemetry_has_the_whole_queue_and_the_class_apart(in_the_lab, on_a_router):
    for windows, port in ((in_the_lab, WAN), (on_a_router, "gw eth1 in")):
        assert windows["class"].median(port, "queue_ms") == approx(100, rel=0.3)
        assert windows["class"].median(port, "class_queue_ms") < 5
        assert windows["short"].median(port, "queue_ms") < 25
        assert not windows["none"].readings(port, "class_queue_ms")


@pytest.mark.parametrize("name", ["class", "dscp"])
def test_a_class_serves_incoming_packets_too(on_a_router, name):
    tried = on_a_router[name]

    assert_confirmed(tried)
    assert tried.probe.forward_ms < 15 and tried.probe.reverse_ms < 15
    assert tried.other.reverse_ms > 60


def test_a_class_that_no_packet_comes_to_is_not_confirmed(on_a_router):
    tried = on_a_router["unmarked"]

    (problem,) = [each.problem for each in tried.deliveries if not each.confirmed]
    assert "do they carry DSCP 34?" in problem
    assert tried.probe.forward_ms > 60


def test_ipv6_is_classed_and_marked(router):
    windows = {"class": (BLOAT, CLASS), "dscp": (BLOAT, BY_DSCP)}

    for tried in play_windows(router, windows, address=SERVER_V6).values():
        assert_confirmed(tried)
        assert tried.probe.forward_ms < 15 and tried.other.forward_ms > 60


def test_fq_codel_works_or_is_refused_before_anything_is_played(router):
    try:
        (tried,) = play_windows(router, {"fair": (BLOAT, {"kind": "fair_queue"})}).values()
    except EnvironmentFailure as error:
        assert "this kernel has no fq_codel (the module sch_fq_codel)" in str(error)
        assert router.state() == router.pristine
    else:
        assert_confirmed(tried)
        assert tried.probe.forward_ms < 15


def test_a_killed_agent_leaves_no_lane_class_or_mark(router):
    steps = remedy_steps(router, "remedy", {**BY_DSCP, "rate": "10Mbit/s"}, [], 0, window_s=30)

    with router.injecting(numbered(steps)) as (injector, _):
        injector.start(time.monotonic())
        assert any("htb" in fact for fact in router.state()[0])
        os.kill(injector._agents["gw"].child.process.pid, signal.SIGKILL)

    assert router.state() == router.pristine
