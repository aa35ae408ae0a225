"""The MTU search, the naming of hops and the rulings, on made-up paths."""

import random
from dataclasses import dataclass, field

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scapy.layers.inet import ICMP, IP

from tailfault.agent.kernel.links import Interface
from tailfault.agent.prober import HeardPacket
from tailfault.features.check import budgets
from tailfault.features.check.hops import InterfaceMap
from tailfault.features.check.mtu import Probe, ProbeReply, Unmeasured, find_mtu
from tailfault.features.check.packets import ProbeFlow
from tailfault.features.check.results import MeasuredOutage, PathMtu, Timing
from tailfault.features.check.trains import Train, outage_of, timing_of
from tailfault.scenario.slos import PathLimits


@dataclass
class Path:
    """Link n leads from hop n to hop n + 1, whose address is 10.0.n.2. Hop 0 is the sender."""

    mtus: list
    reporting: set = field(default_factory=set)
    mute: set = field(default_factory=set)
    loss: float = 0.0
    seed: int = 0

    def __post_init__(self):
        self.draw = random.Random(self.seed).random

    def __call__(self, probes):
        replies = filter(None, map(self.reply, probes))
        return [each for each in replies if each.kind == "unsent" or self.draw() >= self.loss]

    def reply(self, probe):
        if probe.size > self.mtus[0]:
            return ProbeReply(probe, "unsent")
        for hop, mtu in enumerate(self.mtus[1:], 1):
            address = f"10.0.{hop - 1}.2"
            if probe.ttl == hop:
                return None if hop in self.mute else ProbeReply(probe, "expired", address)
            if probe.size > mtu:
                return ProbeReply(probe, "too_big", address, mtu) if hop in self.reporting else None
        return ProbeReply(probe, "arrived", f"10.0.{len(self.mtus) - 1}.2")


def in_words(path, echoed=False):
    found = find_mtu(path, [1500])
    hop = InterfaceMap({}, {}).hop("edge", found, echoed)
    return budgets.limit_of(PathMtu(direction="forward", mtu=found.mtu, limit=found.limit, hop=hop))


@given(
    st.integers(576, 8999),
    st.integers(1, 8),
    st.booleans(),
    st.sampled_from([0, 0.1, 0.3]),
    st.integers(0, 99),
)
def test_any_limit_is_found_exactly_and_placed_despite_loss(mtu, hop, icmp, loss, seed):
    mtus = [mtu if link == hop else 9000 for link in range(9)]

    found = find_mtu(Path(mtus, {hop} if icmp else set(), loss=loss, seed=seed), [1500])

    assert (found.mtu, found.limit, found.reached) == (mtu, "icmp" if icmp else "black_hole", hop)


@given(st.floats(0, 0.9), st.integers(0, 999))
def test_loss_is_never_taken_for_a_limit(loss, seed):
    try:
        found = find_mtu(Path([1500] * 3, loss=loss, seed=seed), [])
    except Unmeasured:
        assert loss > 0.4
    else:
        assert (found.mtu, found.limit) == (1500, "interface")


def test_a_dead_path_has_no_mtu():
    with pytest.raises(Unmeasured, match="smallest"):
        find_mtu(Path([1500] * 3, loss=1), [1500])


def test_a_black_hole_behind_an_honest_hop_is_still_a_black_hole():
    assert in_words(Path([1500, 1400, 1280, 1500], {1})) == "a black hole between 10.0.1.2 and 10.0.2.2"


def test_a_hop_behind_a_mute_router_is_not_named():
    said = in_words(Path([1500, 1500, 1280, 1500], mute={2}))

    assert said.startswith("a black hole somewhere between 10.0.0.2 and 10.0.2.2; the hop cannot be named")


def test_an_echo_lost_after_the_last_router_may_have_been_lost_coming_back():
    assert in_words(Path([1500, 1280]), echoed=True).endswith("or anywhere on the way back")
    assert "back" not in in_words(Path([1500, 1280, 1500]), echoed=True)


def test_links_that_probes_cross_are_compared_though_the_lab_does_not_list_them():
    def port(name, mtu, address):
        return Interface(name, 1, mtu, True, 0, (f"{address}/24",))

    nodes = {
        "a": [port("lan", 9000, "10.0.0.1")],
        "gw": [port("lan", 1500, "10.0.0.2"), port("eth1", 1400, "10.0.1.1")],
        "b": [port("eth1", 1400, "10.0.1.2")],
    }
    traces = [("a", ["10.0.0.2", "10.0.1.2"]), ("b", ["10.0.1.1", "10.0.0.1"])]

    wan, lan = InterfaceMap(nodes, {"wan": (("gw", "eth1"), None)}).link_mtus(traces)

    assert (wan.name, wan.far.node, wan.mismatch, wan.narrow) == ("wan", "b", False, True)
    assert (lan.name, lan.near.mtu, lan.far.mtu, lan.mismatch) == (None, 9000, 1500, True)


def test_a_router_that_quotes_only_the_headers_is_understood():
    flow = ProbeFlow("10.0.0.1", "10.0.1.2", (4000, 5000), b"8 bytes!")
    packet = flow.craft(Probe(1401))
    error = bytes(ICMP(type=3, code=4, nexthopmtu=1400)) + packet[:28]

    assert (len(packet), IP(packet).flags) == (1401, "DF")
    heard = HeardPacket(error, "10.0.0.2")
    assert flow.dissect(heard) == ProbeReply(Probe(1401), "too_big", "10.0.0.2", 1400)


@given(st.binary(max_size=100), st.sampled_from(["10.0.1.2", "fd00::2"]))
def test_other_peoples_icmp_is_ignored(data, target):
    flow = ProbeFlow(target, target, None, b"8 bytes!")

    assert flow.dissect(HeardPacket(data, target)) is None


def train(*stretches):
    """Each stretch is a count of probes, a millisecond apart, and their round trip."""
    trips_ms = np.concatenate([np.full(count, float(ms)) for count, ms in stretches])
    return Train(np.arange(len(trips_ms)) / 1e3, trips_ms)


@pytest.mark.parametrize(
    ("stretches", "lag_ms", "doubt", "verdict"),
    [
        ([(995, 5), (5, 90)], 0, None, "pass"),
        ([(980, 5), (20, 30)], 0, None, "fail"),
        ([(980, 5), (20, np.inf)], 50, None, "fail"),
        ([(980, 5), (20, 30)], 25, None, "inconclusive"),
        ([(100, 5)], 0, None, "inconclusive"),
        ([(1000, 5)], 0, "the load did not arrive", "inconclusive"),
    ],
)
def test_a_p99_budget(stretches, lag_ms, doubt, verdict):
    probes = train(*stretches)
    timing = timing_of("idle", probes, lag_ms, doubt)

    assert budgets.judge_time(timing, probes.delays_ms(), 99, 10).verdict == verdict


@pytest.mark.parametrize(
    ("sent", "lost", "verdict"), [(4000, 0, "pass"), (1000, 0, "inconclusive"), (1000, 9, "fail")]
)
def test_a_loss_budget_needs_enough_probes(sent, lost, verdict):
    timing = timing_of("idle", train((sent - lost, 1), (lost, np.inf)), 0, None)

    assert budgets.judge_loss(timing, 0.001, timing).verdict == verdict


@pytest.mark.parametrize(("loaded_ms", "verdict"), [(5.5, "pass"), (16, "inconclusive")])
def test_small_probes_that_fit_in_a_full_queue_pass_no_loss_budget(loaded_ms, verdict):
    idle, loaded = (timing_of("idle", train((1000, ms)), 0, None) for ms in (5, loaded_ms))

    assert budgets.judge_loss(loaded, 0.01, idle).verdict == verdict


def test_an_outage_is_bracketed_by_the_probes_around_it():
    outage = outage_of(train((50, 1), (2, np.inf), (50, 1), (50, np.inf), (100, 21)))
    endless = outage_of(train((50, 1), (200, np.inf)))

    assert (outage.at_least_ms, outage.at_most_ms) == pytest.approx((49, 51))
    assert [budgets.judge_outage(outage, ms).verdict for ms in (40, 50, 60)] == [
        "fail",
        "inconclusive",
        "pass",
    ]
    assert [budgets.judge_outage(endless, ms).verdict for ms in (100, 900)] == ["fail", "inconclusive"]


def test_what_was_not_measured_never_passes():
    timing, mtu = Timing(load="idle", problem="why"), PathMtu(direction="forward", problem="why")
    rulings = [
        budgets.judge_time(timing, np.empty(0), 50, 1e9),
        budgets.judge_loss(timing, 1, timing),
        budgets.judge_mtu(mtu, 68),
        budgets.judge_black_hole(mtu),
        budgets.judge_outage(MeasuredOutage(problem="why"), 1e9),
    ]

    assert set(rulings) == {("not measured", "inconclusive", "why")}
    assert budgets.overall([]) == budgets.overall(["pass", "inconclusive"]) == "inconclusive"


def test_the_protect_path_keeps_the_budgets_that_it_does_not_change():
    written = {"latency": "10ms", "loss": "1%", "mtu": 1500, "protect": {"latency": "30ms", "mtu": None}}

    protect = PathLimits.model_validate(written).on_protect()

    assert (protect.latency, protect.loss, protect.mtu) == ({"p99": 0.03}, 0.01, None)


def test_the_protect_paths_budgets_mean_the_same_when_saved():
    limits = PathLimits.model_validate(
        {"latency": "20ms", "allow_black_hole": True, "protect": {"latency": None, "jitter": "3ms"}}
    )

    saved = limits.model_dump(mode="json", by_alias=True, exclude_none=True)

    assert PathLimits.model_validate(saved).on_protect() == limits.on_protect()
