"""The effects of scopes, of faults that overlap, and of the faults that fidelity tests don't cover."""

import os
import statistics
import time
from pathlib import Path

import psutil
import pytest
from pytest import approx

from tailfault.agent.kernel.processes import carrying
from tailfault.errors import EnvironmentFailure
from tests.rigs.bench import OTHER_PORT, PORT, await_deliveries, probe
from tests.rigs.command import kill_together, wait_until
from tests.rigs.networks import SERVER, SERVER_V6

V4, V6, OTHER = {}, {"address": SERVER_V6}, {"port": OTHER_PORT}


@pytest.mark.parametrize(
    ("scope", "hit"),
    [
        ({"address": SERVER}, [True, False, True]),
        ({"address": "fd00:2::/64"}, [False, True, False]),
        ({"peer": "server", "port": PORT}, [True, True, False]),
        ([{"protocol": "tcp"}, {"protocol": "udp", "port": OTHER_PORT}], [False, False, True]),
    ],
)
def test_a_scope_leaves_other_flows_unharmed_also_at_teardown(router, scope, hit):
    loss = {"kind": "loss", "loss": "80%", "scope": scope, "direction": "reverse"}
    played = router.play(loss, pings=[V4, V6, OTHER])

    for echoes, is_hit in zip(played.measured, hit, strict=True):
        assert echoes.between(0.15, 0.85).loss == approx(0.8, abs=0.15) if is_hit else echoes.loss == 0


def test_a_filter_that_matches_nothing_meets_no_traffic(router):
    played = router.play({"kind": "partition", "scope": {"port": 1}}, window_s=0.5)

    assert played.delivery.packets["probe"] == 0
    assert played.echoes.is_clean


def test_a_scoped_queue_holds_only_its_own_flows(router):
    bloat = {"kind": "queue_bloat", "rate": "20Mbit/s", "buffer": "100ms", "scope": {"address": SERVER_V6}}
    held, free = router.play(bloat, pings=[V6, V4]).measured

    assert held.between(0.3, 0.7).forward_ms == approx(100, rel=0.3)
    assert free.between(0.3, 0.7).is_clean


def test_a_partition_spares_arp_and_neighbour_discovery(site, router):
    late = {"dev": "eth1", "address": "198.18.2.77", "prefixlen": 24}
    late_v6 = {"dev": "eth1", "address": "fd00:2::77", "prefixlen": 64}
    probe(site.prefix("server"), "configure", calls=[["addr", "add", late], ["addr", "add", late_v6]])
    with router.injecting(router.steps({"cut": {"kind": "partition"}}, 60, start_s=0)) as (injector, _):
        injector.start(time.monotonic())
        for address in ("198.18.2.77", "fd00:2::77"):
            assert probe(site.prefix("gw"), "resolves", address=address, interface="eth1")
    probe(site.prefix("server"), "configure", calls=[["addr", "del", late], ["addr", "del", late_v6]])


def test_an_ipv6_black_hole_and_its_icmp_twin(router):
    large = {"address": SERVER_V6, "times_s": [0.2], "up": 20_000, "down": 20_000, "timeout_s": 0.6}

    assert router.play({"kind": "mtu_mismatch"}, fetches=[large]).measured[1] == [None]
    assert router.play({"kind": "mtu_mismatch", "icmp": True}, fetches=[large]).measured[1] != [None]


def test_faults_that_overlap_on_one_link_compose(router):
    faults = [
        {"kind": "delay", "delay": "20ms"},
        {"kind": "delay", "delay": "30ms"},
        {"kind": "loss", "loss": "30%"},
        {"kind": "queue_bloat", "buffer": "100ms", "rate": "50Mbit/s"},
        {"kind": "bandwidth", "rate": "25Mbit/s"},
    ]
    played = router.play(*faults, window_s=2)

    assert all(delivery.confirmed and delivery.packets["probe"] for delivery in played.deliveries.values())
    assert played.echoes.between(0.4, 1.6).forward_ms == approx(20 + 30 + 200, rel=0.2)
    assert played.during.loss == approx(0.3, abs=0.12)


def test_degradation_creeps(two_site):
    fading = {"kind": "silent_degradation", "loss": "50%", "jitter": "20ms", "direction": "forward"}
    played = two_site.play(fading, window_s=2)

    played.assert_confirmed_and_contained()
    early, late = played.echoes.between(0, 0.6), played.echoes.between(1.4, 2)
    assert early.loss < 0.25 < 0.3 < late.loss
    assert early.forward_ms < 10 < 15 < late.forward_ms


def test_microbursts_drop_packets_in_bursts_and_leave_the_median_alone(two_site):
    incast = {"kind": "microburst", "rate": "20Mbit/s", "oversubscription": "4:1", "burst": "40ms"}
    incast |= {"every": "250ms", "buffer": "20kB"}
    played = two_site.play(incast, window_s=2, pings=[{"size": 1400, "rate": 400}])

    assert played.delivery.confirmed, played.delivery.problem
    in_bursts = [at_s for at_s in played.echoes.lost_at if at_s % 0.25 < 0.1]
    # Steady loss would put 40% there. A stall of the machine moves one burst of the eight.
    assert len(in_bursts) > max(20, 0.65 * len(played.echoes.lost_at))
    assert played.during.forward_ms < 5


def test_a_pause_storm_stalls_and_loses_nothing(two_site):
    played = two_site.play({"kind": "pause_storm", "pause": "100ms", "every": "250ms"}, window_s=1.5)

    played.assert_confirmed_and_contained()
    waits_ms = [reply[1] * 1e3 for reply in played.echoes.between(0, 1.5).replies]
    assert played.echoes.loss == 0
    held_ms = [wait_ms for wait_ms in waits_ms if wait_ms > 20]
    # A third of the pings meet a pause, and wait for anything from 20 ms to the whole of it.
    assert 0.2 < len(held_ms) / len(waits_ms) < 0.55
    assert 40 < statistics.median(held_ms) < 90


def test_a_noisy_neighbour_takes_cpu_only_in_its_window(router, monkeypatch):
    def burnt_s():
        stats = [Path(f"/proc/{pid}/stat").read_text().split() for pid in carrying("HOGS_OF_TEST", "1")]
        return sum(int(stat[13]) + int(stat[14]) for stat in stats) / os.sysconf("SC_CLK_TCK")

    monkeypatch.setenv("HOGS_OF_TEST", "1")
    hog = {"kind": "noisy_neighbour", "workers": 1}
    with router.injecting(router.steps({"hog": hog}, 1.5, start_s=0)) as (injector, _):
        before_s = burnt_s()
        injector.start(time.monotonic())
        (delivery,), _ = await_deliveries(injector)
        during_s = burnt_s()
        time.sleep(0.7)
        assert burnt_s() - during_s < 0.1 < 0.2 < during_s - before_s
    assert delivery.confirmed


def test_a_command_runs_in_its_window_and_nothing_of_it_stays(router, tmp_path):
    log = tmp_path / "$(log) file"
    start = ["sh", "-c", 'echo start >> "$0"; setsid env OF_TEST=1 sleep 600 & sleep 600', str(log)]
    job = {"kind": "command", "start": start, "stop": ["sh", "-c", 'sleep 0.3; echo stop >> "$0"', str(log)]}
    with router.injecting(router.steps({"job": job}, 1, start_s=0)) as (injector, _):
        injector.start(time.monotonic())
        wait_until(lambda: carrying("OF_TEST", "1"), 5, "the job")
        (delivery,), _ = await_deliveries(injector)

        assert delivery.confirmed
        assert not carrying("OF_TEST", "1")
    assert log.read_text() == "start\nstop\n"


def test_a_command_whose_runner_was_killed_with_its_agent_is_stopped_from_the_journal(router, tmp_path):
    start, stop = ["env", "ABANDONED_BY_TEST=1", "sleep", "60"], ["touch", str(tmp_path / "stopped")]
    steps = router.steps({"job": {"kind": "command", "start": start, "stop": stop}}, 60, start_s=0)
    with router.injecting(steps) as (injector, _):
        injector.start(time.monotonic())
        wait_until(lambda: carrying("ABANDONED_BY_TEST", "1"), 5, "the job")
        agent = psutil.Process(injector.survey.agents["gw"].child.process.pid)
        kill_together([agent.pid, *(runner.pid for runner in agent.children())])

        assert carrying("ABANDONED_BY_TEST", "1") and not (tmp_path / "stopped").exists()
    assert not carrying("ABANDONED_BY_TEST", "1") and (tmp_path / "stopped").exists()


def test_a_command_that_fails_is_not_confirmed_and_a_missing_one_is_refused(router, tmp_path):
    played = router.play({"kind": "command", "start": "exit 3"}, window_s=0.5)
    assert played.delivery.problem.endswith("`start` ended with status 3")

    fails_once = 'if mkdir "$0"; then seq 200000 >&2; exit 2; fi'
    chatty = {"kind": "command", "start": "true", "stop": ["sh", "-c", fails_once, str(tmp_path / "once")]}
    problem = router.play(chatty, window_s=0.2).delivery.problem
    assert problem.endswith("`stop` ended with status 2: 199998; 199999; 200000")

    with pytest.raises(EnvironmentFailure, match='no program "no-such-trainer"'):
        router.play({"kind": "command", "start": ["no-such-trainer"]})
