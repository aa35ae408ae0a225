"""Where the mitigations that are queues act, what they refuse, and the lines that they print."""

import ipaddress
import json
import shutil
import struct
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tailfault.agent.changes import Discipline, Port, Queue, Selector, Step
from tailfault.agent.kernel import u32
from tailfault.faults.equivalents import equivalent
from tailfault.inputs.yaml import read_document
from tailfault.installation import shipped_presets
from tailfault.labs.namespaces import NamespacesLab
from tailfault.nodes.topology import End, Link, Topology
from tailfault.scenario.loading import load_scenario
from tailfault.scenario.plan import make_plan, own_ports
from tailfault.settings import SettingError
from tests.rigs.networks import missing_rig, users_site
from tests.rigs.remedies import mitigation, situation
from tests.wire.carrying import across_the_wire

TWO_SITE = NamespacesLab.model_validate(read_document(shipped_presets("labs")["two-site"]).data).topology()
ROUTER = Topology("a router", links={"wan": Link("wan", End("gw", "eth1"), bits_per_s=1e9)})
CLASS, SHORT, FAIR = ({"kind": kind} for kind in ("service_class", "right_sized_buffer", "fair_queue"))
BLOAT = {"kind": "queue_bloat", "rate": "20Mbit/s"}
FLOOD = {"kind": "bulk_flood", "to": "server"}


def changes(settings, topology, *faults):
    return [
        (node, change) for node, change, _, _ in mitigation(settings).changes(situation(topology, *faults))
    ]


@pytest.mark.parametrize(
    ("settings", "faults", "expected"),
    [
        (CLASS, [FLOOD], {"router-a wan out": 100e6}),
        (CLASS, [], {"router-a wan out": 100e6}),
        (SHORT, [{**BLOAT, "direction": "reverse"}], {"router-b wan out": 20e6}),
        ({**FAIR, "direction": "both"}, [BLOAT], {"router-a wan out": 20e6, "router-b wan out": 100e6}),
        (
            {**CLASS, "direction": "forward"},
            [{"kind": "protection_switch", "rate": "10Mbit/s"}],
            {"router-a wan out": 100e6, "router-a protect out": 10e6},
        ),
    ],
)
def test_it_follows_the_faults_to_their_bottlenecks(settings, faults, expected):
    found = changes(settings, TWO_SITE, *faults)

    assert {f"{node} {change.port}": change.bits_per_s for node, change in found} == expected


def test_a_users_link_has_no_bottleneck_of_ours_until_it_is_given_a_rate():
    with pytest.raises(SettingError, match=r"no bottleneck to act on at wan during fault0.*rate: 95Mbit/s"):
        changes(CLASS, ROUTER, FLOOD)

    (_, queue), (_, discipline) = changes({**CLASS, "rate": "900Mbit/s"}, ROUTER, FLOOD)

    assert isinstance(queue, Queue) and not queue.in_place and not discipline.in_place
    assert queue.bits_per_s == discipline.bits_per_s == 900e6


def test_its_own_rate_shares_a_scoped_faults_lane_and_brings_no_filler():
    (_, queue), (_, discipline) = changes(
        {**SHORT, "rate": "5Mbit/s"}, ROUTER, {**BLOAT, "scope": {"port": 80}}
    )

    assert queue.scope == discipline.scope == (Selector(port=80),)
    assert not queue.standing_bytes


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({**CLASS, "rate": "200Mbit/s"}, "more than the 100Mbit/s that wan carries"),
        ({**CLASS, "link": "wam"}, 'no link "wam"'),
        ({**CLASS, "link": "access"}, "no bottleneck to act on at access"),
        ({**CLASS, "workloads": "prob"}, 'no workload "prob"'),
        ({**CLASS, "share": "100%"}, "1% to 99%"),
        ({**CLASS, "dscp": "gold"}, "is no DSCP"),
        ({**CLASS, "dscp": 64}, "63"),
        ({**CLASS, "mark": False}, "give one"),
        ({**SHORT, "buffer": 20}, "neither a time nor a size"),
        ({**SHORT, "buffer": "1kB"}, "is outside 6kB to 100MB"),
        ({**FAIR, "target": "200ms"}, "less than the interval"),
    ],
)
def test_what_cannot_be_tried_is_refused(settings, message):
    with pytest.raises((SettingError, ValidationError), match=message):
        changes(settings, TWO_SITE, FLOOD)


@pytest.mark.parametrize(
    "settings", [{**CLASS, "dscp": "ef", "ports": 80}, {**SHORT, "buffer": "64kB"}, FAIR]
)
def test_settings_and_changes_survive_being_written_down(settings):
    written = mitigation(settings).model_dump(mode="json", exclude_none=True)
    ((_, change),) = changes(settings, TWO_SITE, FLOOD)
    step = Step(0, "remedy", change, 0, 1)

    assert mitigation(written) == mitigation(settings)
    assert across_the_wire(step) == step


def test_a_class_is_printed_as_an_operator_would_type_it():
    ((_, change),) = changes({**CLASS, "ports": 8000, "share": "70%"}, TWO_SITE, FLOOD)

    lines = equivalent(change).splitlines()

    assert lines[0] == "tc qdisc replace dev wan root handle 1: htb default 20"
    assert "classid 1:10 htb rate 70mbit ceil 100mbit" in lines[2]
    assert "classid 1:20 htb rate 30mbit ceil 100mbit" in lines[3]
    assert lines[4].endswith("parent 1:10 bfifo limit 250000")
    assert lines[5].endswith("u32 match ip dport 8000 0xffff flowid 1:10")


def test_a_workloads_port_is_printed_where_it_is_known():
    scope = (Selector(workload="chat"), Selector(workload="cameras"))
    lines = equivalent(Discipline(Port("wan"), scope, 20e6, buffer_s=0.02, share=0.8), {"chat": 8000})

    assert "dport 8000 " in lines and "<port of chat>" not in lines
    assert "<port of cameras>" in lines


def test_tc_accepts_the_printed_lines(namespaces):
    if not (tc := shutil.which("tc") or shutil.which("tc", path="/usr/sbin:/sbin")):
        missing_rig("tc is not installed")
    common = {"bits_per_s": 20e6, "buffer_s": 0.02}
    printed = [
        Discipline(Port("eth1"), (Selector(port=80), Selector("fd00::1", 81, "tcp")), share=0.8, **common),
        Discipline(Port("lan"), **common),
        Discipline(
            Port("lan", ingress=True), (Selector(port=80),), share=0.333, dscp=46, mark=True, **common
        ),
    ]
    script = "\n".join(
        [f"PATH=$PATH:{tc.removesuffix('/tc')}", *map(equivalent, printed), "tc filter show dev ifb0"]
    )

    with users_site() as site:
        shown = subprocess.check_output([*site.prefix("gw"), "sh", "-ec", script], text=True)

    assert "match 00b80000/00fc0000 at 0" in shown and "match 0b800000/0fc00000 at 0" in shown


PORTS = st.integers(1, 65_535)


@given(
    address=st.sampled_from(["10.0.0.1", "fd00::1"]),
    bounds=st.tuples(PORTS, PORTS).map(sorted),
    near_bound=st.tuples(st.integers(0, 1), st.integers(-2, 2)),
    port=st.sampled_from([8000, 8001]),
    to_it=st.booleans(),
    is_reply=st.booleans(),
)
def test_u32_matches_just_what_a_selector_names(address, bounds, near_bound, port, to_it, is_reply):
    client_port = min(65_535, max(0, bounds[near_bound[0]] + near_bound[1]))
    server = ipaddress.ip_address(address)
    ends = [((server + 7).packed, client_port), ((server + (not to_it)).packed, port)]
    (source, source_port), (destination, destination_port) = reversed(ends) if is_reply else ends
    start = b"\x45" + bytes(8) + b"\6" + bytes(2) if server.version == 4 else b"\x60" + bytes(5) + b"\6\0"
    packet = start + source + destination + struct.pack(">HH", source_port, destination_port)

    is_matched = any(
        all(struct.unpack_from(">I", packet, key.offset)[0] & key.mask == key.value for key in match.keys)
        for match in u32.selected(Selector(address, 8000, "tcp", tuple(bounds)))
    )

    assert is_matched == (to_it and port == 8000 and bounds[0] <= client_port <= bounds[1])


def test_a_port_that_two_workloads_share_tells_neither(tmp_path):
    urls = {"a": "http://127.0.0.1:8000", "b": "http://127.0.0.1:8001", "c": "http://127.0.0.1:8001/c"}
    workloads = {name: {"kind": "http", "url": url} for name, url in urls.items()}
    (tmp_path / "s.yaml").write_text(json.dumps({"workloads": workloads | {"d": {"kind": "http"}}}))

    assert own_ports(make_plan(load_scenario(tmp_path / "s.yaml"), 1).traffic) == {"a": 8000}
