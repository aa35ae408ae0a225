"""What the remedies for bulk traffic and for a small MTU do to real packets."""

import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pytest

from tailfault.agent.changes import Selector, Step
from tailfault.faults.kinds import FAULT_KINDS
from tailfault.mitigations.kinds import MITIGATION_KINDS
from tailfault.mitigations.mitigation import Situation
from tailfault.scenario.plan import PlannedStep
from tests.rigs import bench as rig
from tests.rigs.bench import BEFORE_S, OTHER_PORT, PORT, await_deliveries
from tests.rigs.command import wait_until
from tests.rigs.networks import SERVER_V6

TALKER = Path(rig.__file__).with_name("talker.py")
FLOOD = {"kind": "bulk_flood", "protocol": "udp", "rate": "6Mbit/s", "bottleneck": "4Mbit/s"}
HOLE = {"kind": "mtu_mismatch", "mtu": 1300}


def steps_of(bench, faults, mitigation, window_s):
    named = {f"fault{number}": each for number, each in enumerate(faults)}
    steps = rig.Bench.steps(bench, named, window_s)
    on = {name: FAULT_KINDS[each["kind"]](link="wan", **each) for name, each in named.items()}
    remedy = MITIGATION_KINDS[mitigation["kind"]].model_validate(mitigation)
    for node, change, start_s, end_s in remedy.changes(
        Situation(bench.lab.topology, on, ("probe",), window_s)
    ):
        steps.append(
            PlannedStep(node, 0, Step(len(steps), "remedy", change, BEFORE_S + start_s, BEFORE_S + end_s))
        )
    return steps


def play(bench, faults, mitigation, window_s=1.0, **orders):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bench, "steps", lambda *_: steps_of(bench, faults, mitigation, window_s))
        return bench.play(window_s=window_s, **orders)


def problems(deliveries):
    return [each.problem for each in deliveries if not each.confirmed]


def bulk_mbit_s(samples, start_s=0.3, end_s=1.0):
    first, *_, last = [
        each for each in samples if each.series == "bulk_bytes" and start_s <= each.at_s - BEFORE_S <= end_s
    ]
    return (last.value - first.value) * 8e-6 / (last.at_s - first.at_s)


def settings_of(bench):
    """Each node's rules, routes and sysctls."""
    reader = Path(rig.__file__).with_name("policy_state.py")
    readers = [
        subprocess.Popen([*node.prefix, sys.executable, "-IS", reader], stdout=subprocess.PIPE, text=True)
        for node in bench.lab.nodes.values()
    ]
    return [each.communicate()[0] for each in readers]


class Talk(NamedTuple):
    took_s: tuple
    mss: tuple


def talk(bench, mitigation, window_s, *connections, address=None):
    """Plays the black hole with a remedy. Each connection's times count from the window's start."""
    address = address or bench.address
    orders = [
        {"address": address, "port": PORT, **each, "times_s": [BEFORE_S + at_s for at_s in each["times_s"]]}
        for each in connections
    ]
    before, steps = settings_of(bench), steps_of(bench, [HOLE], mitigation, window_s)
    with ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        patch.setattr(rig, "Selector", lambda _, port: Selector(address, port))
        injector, _ = stack.enter_context(bench.injecting(steps))
        command = [*bench.client, sys.executable, "-IS", TALKER, json.dumps(orders)]
        talker = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        assert talker.stdout.readline() == "ready\n"
        zero = time.monotonic() + 0.1
        injector.start(zero)
        found = json.loads(talker.communicate(f"{zero}\n")[0])
        deliveries = {each.fault: each for each in await_deliveries(injector)[0]}
        assert problems(deliveries.values()) == []
        assert bool(deliveries["remedy"].packets["probe"]) == (mitigation["kind"] == "mss_clamp")
        assert settings_of(bench) == before
    return [Talk(*zip(*each, strict=True)) for each in found]


def test_on_a_separate_path_the_flood_runs_free_and_inference_waits_behind_none_of_it(two_site):
    before = settings_of(two_site)

    played = play(two_site, [FLOOD], {"kind": "separate_path"})

    assert problems(played.deliveries.values()) == []
    assert played.during.loss == 0 and played.during.forward_ms < 15  # 60 ms behind the flood
    assert bulk_mbit_s(played.samples) == pytest.approx(5.8, rel=0.2)  # more than the working path carries
    assert settings_of(two_site) == before


def test_after_a_protection_switch_inference_joins_the_flood_on_its_path(two_site):
    flood = {"kind": "bulk_flood", "rate": "8Mbit/s", "direction": "reverse"}
    cut = {"kind": "protection_switch", "delay": "20ms", "hold_off": "100ms"}

    played = play(two_site, [flood, cut], {"kind": "separate_path"}, window_s=1.6)

    assert problems(played.deliveries.values()) == []
    assert played.echoes.between(0.4, 1.4).loss == 0
    assert played.echoes.between(0.4, 1.4).forward_ms > 19
    assert played.echoes.between(1.9, 2.3).is_clean


def test_a_throttle_leaves_the_bottleneck_empty_and_costs_what_it_takes(router):
    played = play(router, [FLOOD], {"kind": "throttle", "rate": "2Mbit/s"})

    assert problems(played.deliveries.values()) == []
    assert played.during.loss == 0 and played.during.forward_ms < 15
    assert bulk_mbit_s(played.samples) == pytest.approx(1.93, rel=0.2)


def test_a_throttle_with_a_scope_limits_a_users_own_traffic_and_no_other(router):
    throttle = {"kind": "throttle", "rate": "1Mbit/s", "scope": {"port": OTHER_PORT}}

    played = play(router, [], throttle, pings=({}, {"port": OTHER_PORT, "size": 1200, "rate": 400}))

    assert played.delivery.confirmed
    assert played.during.is_clean
    assert played.measured[1].between(0.3, 0.7).loss == pytest.approx(0.75, abs=0.1)
    assert played.measured[1].between(1.3, 1.7).is_clean


def test_a_trigger_holds_for_its_time_and_a_throttle_that_met_nothing_is_not_confirmed(two_site):
    steps = steps_of(two_site, [FLOOD], {"kind": "throttle", "when": "slo", "hold": "0.6s"}, 1.6)
    throttle = steps[-1]
    astray = steps_of(
        two_site, [], {"kind": "throttle", "scope": {"port": 873}, "link": "service", "rate": "1Mbit/s"}, 1
    )
    steps.append(astray[0]._replace(step=Step(99, "astray", astray[0].step.change, 0.2, 0.6)))

    with two_site.injecting(steps) as (injector, _):
        zero = time.monotonic()
        injector.start(zero)
        for at_s in (-0.4, 0.4, 1.8):  # only the second is within the window
            time.sleep(max(0, zero + BEFORE_S + at_s - time.monotonic()))
            injector.trigger(throttle)
        time.sleep(0.3)
        deliveries, samples = await_deliveries(injector)

    assert problems(deliveries) == [
        "on router-b, none of the traffic that it should limit passed through service out"
    ]
    on_s = [each.at_s - BEFORE_S for each in samples if each[1:] == ("router-a wan out", "throttled", 1)]
    assert 0.39 < min(on_s) < 0.75 and 0.8 < max(on_s) < 1.4
    assert bulk_mbit_s(samples, min(on_s) + 0.05, max(on_s)) < 2.5


@pytest.mark.parametrize(("lab", "address"), [("two_site", None), ("router", SERVER_V6)])
def test_a_clamp_acts_on_open_connections_and_ends_with_its_window(rig, request, lab, address):
    older, younger, other = talk(
        request.getfixturevalue(lab),
        {"kind": "mss_clamp"},
        1.0,
        {"times_s": [-0.4, 0.2, 0.7, 1.3, 1.4]},
        {"times_s": [0.3, 1.3, 1.4]},
        {"times_s": [0.3], "port": OTHER_PORT},
        address=address,
    )

    usual = older.mss[0]
    assert None not in older.took_s + younger.took_s
    assert older.mss[2] == younger.mss[0] == usual - 200
    assert older.mss[-1] == younger.mss[-1] == usual
    assert other == ((None,), (usual,))


def test_probing_from_the_start_helps_only_new_connections_which_keep_their_size(router):
    older, younger, later = talk(
        router,
        {"kind": "mtu_probing", "always": True},
        0.8,
        {"times_s": [-0.4, 0.2]},
        {"times_s": [0.3, 1.1]},
        {"times_s": [1.1]},
    )

    assert older.took_s[1] is None
    assert None not in younger.took_s
    assert max(younger.mss) < 1300 < later.mss[0]


def test_after_a_killed_agent_the_journal_takes_back_rules_routes_and_sysctls(router):
    steps = steps_of(router, [HOLE], {"kind": "mss_clamp"}, 30)[-2:]
    for node, window, step in steps_of(router, [], {"kind": "mtu_probing", "base_mss": 900}, 30):
        steps.append(PlannedStep(node, window, Step(100 + step.number, "probing", step.change, 0, 30)))
    before, (own,) = settings_of(router), router.pristine

    with router.injecting(steps) as (injector, _):
        injector.start(time.monotonic() - BEFORE_S)
        wait_until(
            lambda: sum("mss 900" in each and "rule 32765" in each for each in settings_of(router)) == 2,
            10,
            "on",
        )
        assert set(own) <= set(router.state()[0]), "the node's own routes are not touched"
        for was, now in zip(before, settings_of(router), strict=True):
            assert {line for line in was.splitlines() if line.startswith("rule")} <= set(now.splitlines())
        for agent in injector._agents.values():
            agent.child.process.kill()
            agent.child.process.wait()
        assert settings_of(router) != before

    assert settings_of(router) == before
