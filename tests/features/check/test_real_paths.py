"""`tailfault check` on real namespaces, with limits that it did not set itself."""

import json
import sys
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tailfault.errors import BadInput
from tailfault.features.check.check import check_paths
from tailfault.features.check.report import write_check
from tailfault.scenario.loading import load_scenario
from tests.rigs.bench import probe
from tests.rigs.command import UNPRIVILEGED
from tests.rigs.networks import SERVER, SERVER_V6, users_site

WORKLOADS = {"pings": {"kind": "http", "rate": "50/s"}}


class User:
    def __init__(self, agrees):
        self.agrees = agrees
        self.asked = []

    def confirm(self, question):
        self.asked.append(question)
        if not self.agrees:
            raise BadInput(question)


@pytest.fixture
def check(tmp_path):
    def run(lab, user=None, fault=None, mtu_only=True, **keys):
        file = tmp_path / "scenario.yaml"
        file.write_text(json.dumps({"lab": lab, "workloads": WORKLOADS, **keys}))
        return check_paths(load_scenario(file), user or User(agrees=False), fault, mtu_only)

    return run


def chain(**planted):
    nodes = ["edge", "r1", "r2", "r3", "core"]
    links = {
        name: {"from": nodes[number], "to": nodes[number + 1], **planted.get(name, {})}
        for number, name in enumerate(["access", "metro", "wan", "service"])
    }
    return {"kind": "namespaces", "nodes": nodes, "links": links, "generators": "edge", "services": "core"}


def brief(found):
    return (
        found.mtu,
        found.limit,
        *((found.hop.after, found.hop.before, found.hop.link) if found.hop else ()),
    )


def mtus(result, path=0):
    return [brief(each) for each in result.paths[path].routes[0].mtus]


def behind_prefixes(site, **changes):
    """As exec nodes, which a test that is not root can enter too."""
    nodes = {name: {"exec": list(site.prefix(name)), "python": sys.executable} for name in site.networks}
    return site.lab(nodes=nodes, **changes)


@contextmanager
def lowered(site, node, interface, mtu):
    def set_mtu(value):
        probe(site.prefix(node), "configure", calls=[["link", "set", {"dev": interface, "mtu": value}]])

    set_mtu(mtu)
    try:
        yield
    finally:
        set_mtu(1500)


@pytest.mark.parametrize("icmp", [False, True])
@pytest.mark.parametrize(
    ("mtu", "link", "ends"),
    [(1280, "metro", ("r1", "r2")), (1400, "wan", ("r2", "r3")), (1450, "service", ("r3", "core"))],
)
def test_a_planted_mtu_is_found_exactly_and_its_hop_named(namespaces, check, mtu, link, ends, icmp):
    result = check(chain(**{link: {"mtu": mtu, "icmp": icmp}}))

    limit = "icmp" if icmp else "black_hole"
    back = (mtu, "interface") if link == "service" else (mtu, limit, *ends[::-1], link)
    assert mtus(result) == [(mtu, limit, *ends, link), back]
    assert [each.name for each in result.links if each.narrow] == [link]
    assert result.verdict == ("pass" if icmp else "fail")


def test_a_users_own_mtu_is_found_whatever_the_sender_has_learned(site, check):
    for mtu in (1280, 1450):
        with lowered(site, "gw", "eth1", mtu):
            result = check(behind_prefixes(site), path={"mtu": 1400})

        # The server still sends 1500, and a veth takes four bytes more than its MTU.
        assert mtus(result) == [
            (mtu, "icmp", "gw", "server", "wan"),
            (mtu + 4, "black_hole", "server", "gw", "wan"),
        ]
        assert [each.name for each in result.links if each.mismatch] == ["wan"]
        assert result.checks[0].verdict == ("fail" if mtu < 1400 else "pass")


def by_echoes(site):
    """A lab of the client alone, and workloads that make the server a host outside it."""
    lab = behind_prefixes(site, services=None, links={})
    lab["nodes"] = {"client": lab["nodes"]["client"]}
    hosts = {"four": SERVER, "six": f"[{SERVER_V6}]"}
    workloads = {
        name: {"kind": "http", "rate": "5/s", "url": f"http://{host}:7000/"} for name, host in hosts.items()
    }
    return lab, workloads


def test_a_host_outside_the_lab_is_probed_only_with_consent(site, check):
    lab, workloads = by_echoes(site)
    with pytest.raises(BadInput, match=f"ICMP echoes to {SERVER} and {SERVER_V6}"):
        check(lab, workloads=workloads)

    with lowered(site, "gw", "eth1", 1400):
        result = check(lab, User(agrees=True), workloads=workloads)

    assert mtus(result, 0) == [(1400, "icmp", "198.18.1.2", SERVER, None)]
    assert mtus(result, 1) == [(1400, "icmp", "fd00:1::2", SERVER_V6, None)]
    assert [each.verdict for each in result.checks] == ["inconclusive"] * 2


def test_echoes_vouch_for_the_way_back_only_if_their_replies_come_whole(namespaces, check):
    with users_site() as site:
        lab, workloads = by_echoes(site)
        whole = check(lab, User(agrees=True), workloads=workloads)
        # The server keeps to 1,280 bytes, as if it had learned that, so a black hole above that is never met.
        calls = [
            ["route", "add", {"dst": client, "gateway": gateway, "metrics": {"mtu": 1280}}]
            for client, gateway in (("198.18.1.1/32", "198.18.2.1"), ("fd00:1::1/128", "fd00:2::1"))
        ]
        probe(site.prefix("server"), "configure", calls=calls)
        hidden = check(lab, User(agrees=True), workloads=workloads, path={"mtu": 1500})

    assert (whole.verdict, mtus(whole, 0), mtus(whole, 1)) == ("pass", *[[(1500, "interface")]] * 2)
    for path in hidden.paths:
        forward, reverse = path.routes[0].mtus
        assert (forward.direction, forward.mtu, reverse.mtu) == ("forward", 1500, None)
        assert 1272 < reverse.at_least <= 1280
    assert [each.verdict for each in hidden.checks] == ["pass", "pass", "inconclusive", "inconclusive"] * 2


def test_probes_that_a_brief_fault_missed_pass_nothing(namespaces, check):
    faults = {"flap": {"kind": "link_flap", "link": "wan", "down": "400ms", "admin_down": False}}
    path = {"loss": "5%", "probe_for": "500ms", "skip": ["load", "protect"]}

    result = check("two-site", fault="flap", mtu_only=False, faults=faults, path=path)

    loss = result.checks[-1]
    assert (loss.subject, loss.verdict) == ("working, idle: loss", "inconclusive")
    assert "was not on during these probes" in loss.reason


def test_on_real_hosts_nothing_is_held_without_consent(site, check, tmp_path):
    user = User(agrees=False)
    faults = {"<b>": {"kind": "delay", "link": "wan"}, "cut": {"kind": "protection_switch", "link": "wan"}}
    path = {"latency": {"p50": "1s"}, "outage": "1s", "probe_for": "500ms"}

    result = check(behind_prefixes(site), user, "<b>", False, faults=faults, path=path)

    (question,) = user.asked
    assert all(
        words in question for words in ("holds the fault <b>", "floods client to server", "switch on wan")
    )
    unmeasured = [each.subject for each in result.checks if "--yes" in each.reason]
    assert unmeasured == [
        "working, loaded: p50 latency",
        "protect, idle: p50 latency",
        "protect, loaded: p50 latency",
        "outage of a switch",
        "fault <b>",
    ]
    assert (result.verdict, result.fault) == ("inconclusive", None)
    assert result.paths[0].routes[0].timings[0].p50_ms < 15
    write_check(tmp_path / "out", result)
    assert ElementTree.parse(tmp_path / "out/junit.xml").getroot().get("errors") == "5"
    assert "<b>" not in (tmp_path / "out/check.md").read_text()


def test_an_ordinary_user_checks_both_paths_under_a_fault(namespaces, tailfault):
    tailfault.prefix = UNPRIVILEGED
    scenario = {
        "workloads": WORKLOADS,
        "faults": {
            "cut": {"kind": "protection_switch", "link": "wan", "outage": "300ms", "delay": "15ms"},
            "slow": {"kind": "delay", "link": "access", "delay": "10ms"},
        },
        "path": {"latency": {"p50": "500ms"}, "outage": "100ms", "load": "2Mbit/s", "probe_for": "500ms"},
    }

    code = tailfault("check", tailfault.write(scenario), "--fault", "slow", "--out", tailfault.out)

    result = json.loads(Path(tailfault.out, "check.json").read_text())
    (path,) = result["paths"]
    working, protect = ([timing["p50_ms"] for timing in route["timings"]] for route in path["routes"])
    assert all(10 <= each < 35 for each in working)
    assert all(40 <= each < 100 for each in protect)
    assert 250 < path["outage"]["at_most_ms"] < 600
    assert [each["subject"] for each in result["checks"] if each["verdict"] == "fail"] == [
        "outage of a switch"
    ]
    assert code == 1


def test_bad_requests_are_refused_before_anything_starts(check):
    with pytest.raises(BadInput, match="no path to check"):
        check("none")
    with pytest.raises(BadInput, match='no fault "hol"; did you mean "hole"'):
        check("two-site", fault="hol", faults={"hole": {"kind": "mtu_mismatch", "link": "wan"}})
