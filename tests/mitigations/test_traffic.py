"""What the remedies for bulk traffic and for a small MTU plan, what they refuse, and what triggers one."""

import json
import struct

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailfault.agent.changes import Port, SegmentLimit
from tailfault.agent.kernel import netlink, policy, routes
from tailfault.errors import BadInput
from tailfault.experiments.live.limits import Triggers
from tailfault.scenario.loading import load_scenario
from tailfault.scenario.plan import make_plan
from tailfault.store.tables import REQUESTS
from tests.wire.carrying import across_the_wire

FAULTS = {"flood": {"kind": "bulk_flood", "link": "wan"}, "hole": {"kind": "mtu_mismatch", "link": "wan"}}
SLO = {"workload": "api", "latency": {"p90": "50ms"}}
HOSTS = {
    "kind": "hosts",
    "nodes": {name: {"exec": ["env"]} for name in ("client", "gw", "server")},
    "links": {"wan": {"node": "gw", "interface": "eth1"}},
    "generators": "client",
    "services": "server",
}


@pytest.fixture
def plan(tmp_path):
    def planned(fix, **changes):
        scenario = {
            "lab": "two-site",
            "workloads": {"api": {"kind": "http", "rate": "50/s", "deadline": "80ms"}},
            "faults": FAULTS,
            "mitigations": {"fix": fix},
            "schedule": {"blocks": 2, "window": "3s"},
            **changes,
        }
        (tmp_path / "scenario.yaml").write_text(json.dumps(scenario, indent=1))
        return make_plan(load_scenario(tmp_path / "scenario.yaml"), 1)

    return planned


def changes_of(plan):
    return list(dict.fromkeys((node, step.change) for node, _, step in plan.steps if step.fault == "fix"))


@pytest.mark.parametrize(
    ("preset", "against", "node", "line"),
    [
        ("bulk-on-protect-path", "flood", "router-b", "ip rule add from <core> sport <bulk port> lookup 100"),
        ("throttled-bulk", "flood", "router-a", "tc qdisc add dev bulk0 root tbf rate 30000kbit"),
        ("throttle-on-breach", "flood", "router-a", "# on a breach:"),
        ("clamped-mss", "hole", "core", "tcp option maxseg size set 1240"),
        ("mtu-probing", "hole", "edge", "sysctl -w net.ipv4.tcp_mtu_probing=1"),
        ("mtu-probing-always", "hole", "core", "sysctl -w net.ipv4.tcp_mtu_probing=2"),
    ],
)
def test_a_preset_is_tried_where_it_suits_and_survives_being_written_down(
    plan, tmp_path, preset, against, node, line
):
    planned = plan(preset, slos=[SLO])

    assert {each.faults for each in planned.schedule.windows if each.mitigation} == {(against,)}
    assert line in "\n".join(planned.mitigations["fix"].commands[node])
    assert all(across_the_wire(step) == step for *_, step in planned.steps)
    (tmp_path / "again.yaml").write_text(planned.resolved_yaml())
    assert make_plan(load_scenario(tmp_path / "again.yaml"), 1).steps == planned.steps


def test_a_throttle_moves_to_the_source_where_the_fault_has_the_ports_lane(plan):
    flood = {**FAULTS["flood"], "bottleneck": "10Mbit/s"}

    ((node, change),) = changes_of(plan("throttled-bulk", lab=HOSTS, faults={"flood": flood}))

    assert (node, change.port, change.bits_per_s) == ("client", Port("to gw"), 3e6)


def test_a_clamp_fits_the_smaller_mtu_of_a_pair(plan):
    faults = {"hole": FAULTS["hole"], "smaller": {**FAULTS["hole"], "mtu": 1000}}

    planned = plan({"kind": "mss_clamp", "against": "hole+smaller"}, faults=faults, pairs=[list(faults)])

    assert changes_of(planned) == [("edge", SegmentLimit(960)), ("core", SegmentLimit(960))]


@pytest.mark.parametrize(
    ("fix", "lab", "message"),
    [
        ({"kind": "separate_path"}, HOSTS, "wan has no second path"),
        ({"kind": "separate_path", "against": "hole"}, "two-site", "try it against a bulk_flood"),
        ({"kind": "throttle"}, HOSTS, "no rate to take a share of"),
        ({"kind": "throttle", "rate": "1Gbit/s"}, "two-site", "is no limit on a link of 100Mbit/s"),
        ({"kind": "throttle", "against": "hole"}, "two-site", "has no flood to limit"),
        ({"kind": "throttle", "hold": "1s"}, "two-site", "add when: slo"),
        ({"kind": "throttle", "when": True}, "two-site", "write slo, or a limit"),
        ({"kind": "throttle", "when": {"workload": "apy"}}, "two-site", 'no workload "apy"'),
        ({"kind": "throttle", "when": "slo"}, "two-site", "has no SLO that can be watched"),
        ({"kind": "throttle", "scope": {"port": 873}, "link": "wam"}, "two-site", 'no link "wam"'),
        ({"kind": "throttle", "scope": {"port": 873}, "against": "control"}, "two-site", "which link"),
        ({"kind": "mss_clamp", "against": "flood"}, "two-site", "give the size"),
        ({"kind": "mss_clamp", "mss": 1360}, "two-site", "does not fit MTU 1280; use 1240"),
        ({"kind": "mtu_probing", "nodes": "egde"}, "two-site", "egde"),
        ({"kind": "mss_clamp"}, {**HOSTS, "services": None}, "does not name both"),
    ],
)
def test_what_cannot_be_tried_is_refused_at_its_place(plan, fix, lab, message):
    faults = {**FAULTS, "flood": {**FAULTS["flood"], "to": "core" if lab == "two-site" else "server"}}

    with pytest.raises(BadInput, match=rf"mitigations\.fix.*{message}"):
        Triggers(plan(fix, lab=lab, faults=faults))


def requests(due_s, *latencies_ms, outcome="ok"):
    rows = [
        {"workload": "api", "due_s": due_s, "latency_ms": each, "outcome": outcome} for each in latencies_ms
    ]
    return pa.Table.from_pylist(rows, REQUESTS)


def watching(planned):
    """Says whether these records, arriving so long into the first throttled window, trigger it."""
    triggers = Triggers(planned)
    start_s = next(each.start_s for each in planned.schedule.windows if each.mitigation)

    def fires(now_s, due_s, *latencies_ms, **how):
        triggers.add(start_s + now_s, requests(start_s + due_s, *latencies_ms, **how))
        return bool(triggers.due(start_s + now_s))

    return fires


@pytest.mark.parametrize(
    ("slo", "latencies_ms", "outcome", "expected"),
    [
        (SLO, [60, 60, *[10] * 10], "ok", True),
        (SLO, [60, 60, *[10] * 30], "ok", False),
        (SLO, [900], "ok", False),
        (SLO, [1, 1], "connect_error", True),
        (SLO, [900, 900], "not_sent", False),
        ({"workload": "api", "failed": "1%"}, [900, 900], "ok", False),
        ({"workload": "api", "failed": "1%"}, [900, 900], "timeout", True),
        ({"workload": "api", "deadline_misses": "1%"}, [90, 90], "ok", True),
        ({"workload": "api", "deadline_misses": "1%"}, [70, 70], "ok", False),
    ],
)
def test_a_breach_triggers(plan, slo, latencies_ms, outcome, expected):
    fires = watching(plan("throttle-on-breach", slos=[slo]))

    assert fires(0.5, 0.1, *latencies_ms, outcome=outcome) == expected


def test_it_triggers_only_on_its_own_windows_requests_and_again_only_after_its_hold(plan):
    fires = watching(plan({"kind": "throttle", "when": {"latency": "50ms"}, "hold": "1s"}))

    assert not fires(0.1, -0.1, 200, 200)
    assert fires(0.3, 0.1, 200, 200)
    assert not fires(0.8, 0.6, 200, 200)
    assert not fires(1.4, 1.2, 200, 200)
    assert fires(1.6, 1.4, 200, 200)
    assert not fires(3.1, 2.9, 200, 200)


@given(st.sampled_from(["10.0.0.0/8", "fd00::/64"]), st.integers(1280, 9000), st.integers(576, 9000))
def test_a_capped_route_never_grows_and_advertises_what_it_did(destination, device_mtu, mtu):
    route = routes.route_via(destination, destination.partition("/")[0] + "1" * (":" in destination))
    route = route._replace(fields={**route.fields, 4: struct.pack("=I", 7)})

    capped = routes.RouteEntry.decode(policy.capped(route, mtu, {7: device_mtu}).encode(100))

    metrics = {
        kind: struct.unpack("=I", value)[0] for kind, value in netlink.attributes(capped.fields[8]).items()
    }
    assert metrics == {1: 4, 2: min(mtu, device_mtu), 8: device_mtu - (60 if ":" in destination else 40)}
