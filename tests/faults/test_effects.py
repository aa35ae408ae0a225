"""Each fault's effect on real packets, in the built-in lab and on one interface of a user's router.

Each bound holds if the machine stalls for 150 ms, and fails if the fault does nothing or twice too much.
"""

import statistics

import pytest
from pytest import approx

from tailfault.errors import EnvironmentFailure
from tests.rigs.bench import MARGIN_S, delayed_by, probe


@pytest.fixture(params=["two_site", "router"])
def bench(rig, request):
    return request.getfixturevalue(request.param)


def test_a_placebo_counts_packets_and_changes_none(bench):
    played = bench.play({"kind": "placebo"})

    played.assert_confirmed_and_contained()
    assert played.echoes.is_clean
    surely, at_most = played.during.sent, played.echoes.between(-MARGIN_S, 1 + MARGIN_S).sent
    assert 2 * len(surely) <= played.delivery.packets["probe"] <= 2 * len(at_most)


@pytest.mark.parametrize(("direction", "forward", "reverse"), [("forward", 30, 0), ("reverse", 0, 30)])
def test_delay_acts_in_its_own_direction(bench, direction, forward, reverse):
    played = bench.play({"kind": "delay", "delay": "30ms", "direction": direction})

    played.assert_confirmed_and_contained()
    assert (played.during.forward_ms, played.during.reverse_ms) == (delayed_by(forward), delayed_by(reverse))
    assert played.during.loss == 0
    assert played.facts["delay in fault0"] in ("netem", "the NFQUEUE delay line")


def test_jitter_spreads_delay_and_keeps_order(two_site):
    played = two_site.play(
        {"kind": "delay", "delay": "30ms", "jitter": "10ms"}, window_s=2, pings=[{"rate": 50}]
    )

    delays_ms = [reply[1] * 1e3 for reply in played.during.replies]
    assert 19.5 < min(delays_ms) < 25
    assert 26 < statistics.median(delays_ms) < 39
    assert statistics.quantiles(delays_ms, n=4)[2] > 32
    assert played.during.replies == sorted(played.during.replies)


def test_a_black_hole_swallows_only_large_packets(bench):
    large, answer = {"times_s": [-0.3, 0.3, 1.3], "up": 20_000}, {"times_s": [0.3], "down": 20_000}
    played = bench.play({"kind": "mtu_mismatch"}, fetches=[large, answer, {"times_s": [0.3], "up": 1000}])

    played.assert_confirmed_and_contained()
    (before, during, after), (answered,), (small,) = played.measured[1:]
    assert during is None and answered is None
    assert before and after and small
    assert played.echoes.is_clean


def test_small_packets_do_not_count_as_meeting_an_mtu_fault(bench):
    played = bench.play({"kind": "mtu_mismatch"}, window_s=0.5)

    assert played.delivery.confirmed
    assert played.delivery.packets["probe"] == 0


def test_with_icmp_senders_adapt_and_then_forget(bench):
    both_ways = {"times_s": [0.2], "up": 20_000, "down": 20_000, "timeout_s": 0.7}
    played = bench.play({"kind": "mtu_mismatch", "icmp": True}, fetches=[both_ways])

    played.assert_confirmed_and_contained()
    assert played.measured[1][0] is not None
    assert probe(bench.client, "path_mtu", address=bench.address) == 1500


def test_an_mtu_that_cannot_bite_is_refused(router):
    with pytest.raises(EnvironmentFailure, match="has MTU 1500, so a limit of 1497 would do nothing"):
        router.play({"kind": "mtu_mismatch", "mtu": 1497})
    assert router.state() == router.pristine


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_bloat_makes_packets_wait_without_dropping_them(bench, direction):
    bloat = {"kind": "queue_bloat", "rate": "20Mbit/s", "buffer": "150ms", "direction": direction}
    played = bench.play(bloat, window_s=1.5)

    played.assert_confirmed_and_contained()
    standing = played.echoes.between(0.4, 1.1)
    # On a busy machine the shaper drains below its rate, so the same bytes wait longer.
    assert 110 < getattr(standing, f"{direction}_ms") < 290
    assert min(standing.forward_ms, standing.reverse_ms) < 5
    assert played.echoes.loss == 0
    assert max(sample.value for sample in played.samples if sample.series == "backlog_bytes") > 280e3


def test_a_deep_buffer_alone_adds_nothing(two_site):
    assert two_site.play({"kind": "queue_bloat", "filler": False}, window_s=0.6).echoes.is_clean


@pytest.mark.parametrize("admin_down", [True, False])
def test_a_flap_has_its_count_and_periods(bench, admin_down):
    flap = {"kind": "link_flap", "count": 2, "down": "500ms", "up": "500ms", "admin_down": admin_down}
    played = bench.play(flap, window_s=1.6)

    played.assert_confirmed_and_contained()
    assert played.echoes.outages() == [approx((0, 0.5), abs=0.2), approx((1, 0.5), abs=0.2)]


def test_a_switch_is_an_outage_and_then_a_longer_path(bench):
    switch = {"kind": "protection_switch", "hold_off": "300ms", "outage": "300ms", "delay": "20ms"}
    played = bench.play(switch, window_s=1.5)

    played.assert_confirmed_and_contained()
    assert played.echoes.between(-0.4, 1.35).outages() == [approx((0, 0.6), abs=0.2)]
    protected = played.echoes.between(0.8, 1.35)
    assert (protected.forward_ms, protected.reverse_ms) == (delayed_by(20), delayed_by(20))


def test_traffic_really_moves_to_the_protect_path_and_reverts(two_site):
    switch = {"kind": "protection_switch", "delay": "20ms", "rate": "2Mbit/s", "revertive": True}
    times = {"working_down": "600ms", "wait_to_restore": "600ms", "revert_outage": "400ms"}
    transfer = {"times_s": [0.3, 1.9], "up": 50_000, "timeout_s": 2}
    played = two_site.play(
        switch | times, {"kind": "placebo", "link": "protect"}, window_s=2.3, fetches=[transfer]
    )

    played.assert_confirmed_and_contained()
    assert played.deliveries["fault1"].packets["probe"] > 300
    assert played.echoes.between(0.7, 1.1).reverse_ms == delayed_by(20)
    assert played.echoes.between(1.0, 2.3).outages() == [approx((1.2, 0.4), abs=0.2)]
    assert played.echoes.between(1.8, 2.3).is_clean
    at_2_mbit, at_full_rate = played.measured[1]
    assert at_2_mbit > 0.2 > at_full_rate


def test_a_failure_that_ends_within_the_hold_off_causes_no_switch(two_site):
    brief = {"kind": "protection_switch", "hold_off": "700ms", "working_down": "400ms"}
    played = two_site.play(brief, window_s=1.3)

    assert played.echoes.outages() == [approx((0, 0.4), abs=0.2)]
    assert played.echoes.between(0.7, 1.3).is_clean


@pytest.mark.parametrize("flood", [{}, {"direction": "reverse"}, {"protocol": "udp", "rate": "120Mbit/s"}])
def test_a_flood_fills_the_links_buffer(two_site, flood):
    played = two_site.play({"kind": "bulk_flood", **flood}, window_s=1.5)

    played.assert_confirmed_and_contained()
    waits_ms = [reply[2 if "direction" in flood else 1] * 1e3 for reply in played.during.replies]
    # The buffer is empty again 10 ms after the flood's sender has lost the processor.
    assert statistics.quantiles(waits_ms, n=4)[2] > 6 and statistics.median(waits_ms) < 20


def test_a_paced_flood_keeps_to_its_rate_and_its_bursts(two_site):
    flood = {"kind": "bulk_flood", "protocol": "udp", "rate": "20Mbit/s", "burst": "400ms", "pause": "400ms"}
    played = two_site.play(flood, {"kind": "queue_bloat", "filler": False}, window_s=1.2)

    for series in (("router-a wan out", "sent_bytes"), ("core", "bulk_bytes")):
        sent = [sample.value for sample in played.samples if (sample.source, sample.series) == series]
        # One burst alone would give 0.4, and no pause 1.2.
        assert 0.5 < (sent[-1] - sent[0]) / (20e6 / 8) < 1


def test_a_flood_that_misses_its_link_is_not_confirmed(two_site):
    played = two_site.play({"kind": "bulk_flood", "to": "router-a", "rate": "50Mbit/s"}, window_s=0.5)

    assert not played.delivery.confirmed
    assert "did not pass through wan out" in played.delivery.problem


def test_a_flood_that_a_switch_moves_to_the_protect_path_is_confirmed_there(two_site):
    flood = {"kind": "bulk_flood", "protocol": "udp", "rate": "20Mbit/s"}
    played = two_site.play({"kind": "protection_switch"}, flood)

    assert [delivery.problem for delivery in played.deliveries.values()] == [None, None]
    assert played.deliveries["fault1"].packets["probe"] > 50


def test_a_congestion_control_that_the_kernel_lacks_is_refused(two_site):
    with pytest.raises(EnvironmentFailure, match='no congestion control "nonesuch"'):
        two_site.play({"kind": "bulk_flood", "congestion_control": "nonesuch"})
