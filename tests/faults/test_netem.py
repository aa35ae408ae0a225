"""What only a stock kernel with loadable modules can show: netem, fq_codel and nftables' own `queue`."""

import json
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from pytest import approx

from tests.rigs.bench import Bench
from tests.rigs.qemu_site import GuestSite, on_guests_site
from tests.rigs.remedies import remedy_steps
from tests.rigs.trials import DIRECTIONS, Trial, play_trials

pytestmark = [pytest.mark.timeout(900), pytest.mark.xdist_group("guest")]

OPERATORS_DELAY_MS = 10
TUNED_TREE = f"""
tc qdisc add dev eth1 root handle 1: htb default 20
tc class add dev eth1 parent 1: classid 1:1 htb rate 1gbit quantum 60000
tc class add dev eth1 parent 1:1 classid 1:10 htb rate 300mbit ceil 1gbit quantum 30000
tc class add dev eth1 parent 1:1 classid 1:20 htb rate 700mbit quantum 60000
tc qdisc add dev eth1 parent 1:10 handle 10: fq_codel target 3ms limit 2000 noecn
tc qdisc add dev eth1 parent 1:20 handle 20: netem delay {OPERATORS_DELAY_MS}ms limit 5000
tc filter add dev eth1 parent 1: protocol ip u32 match ip dport 22 0xffff flowid 1:10
"""
# A new link's operational state trails its carrier, which is LOWER_UP, by up to a second.
SETTLED = "sed -E 's/NO-CARRIER,//; s/ state [A-Z]+//'"
SHOW_TREE = (
    f"tc qdisc show dev eth1; tc class show dev eth1; tc filter show dev eth1; ip link show eth1 | {SETTLED}"
)
SHOW_THE_REST = f"ip link | {SETTLED}; tc qdisc; nft list ruleset"
ON_THE_TUNED_TREE = {
    "none": Trial(None, count=50, rate=100),
    "delay": Trial({"kind": "delay", "delay": "40ms"}, count=50, rate=100),
    "bloat": Trial({"kind": "queue_bloat", "rate": "4Mbit/s", "buffer": "150ms"}, count=150, rate=100),
    "large": Trial({"kind": "mtu_mismatch", "mtu": 1280}, count=30, rate=100, size=1400),
    "fair": Trial({"kind": "queue_bloat", "rate": "4Mbit/s", "buffer": "150ms"}, count=60, rate=100),
}


class FairBench(Bench):
    """The trial called "fair" has fq_codel with its fault."""

    def steps(self, faults, window_s, start_s):
        steps = super().steps(faults, window_s, start_s)
        for name in [name for name in faults if name.startswith("fair")]:
            remedy = {"kind": "fair_queue", "ecn": True}
            steps += remedy_steps(self, name, remedy, [faults[name]], start_s, window_s)
        return steps


class FairSite(GuestSite):
    @contextmanager
    def bench(self):
        with super().bench() as bench:
            yield FairBench(bench.lab, bench.client, bench.address)


def play_on_a_tuned_tree(site):
    def shell(script):
        return subprocess.check_output([*site.prefix("gw"), "sh", "-ec", script], text=True)

    def look_inside():
        seen.update(during=shell(SHOW_TREE), rules=shell("nft list ruleset"))

    seen = {"before": shell(TUNED_TREE + SHOW_TREE), "rest before": shell(SHOW_THE_REST)}
    try:
        seen["outcomes"] = play_trials(FairSite(site.networks, ()), ON_THE_TUNED_TREE, look_inside)
        return {**seen, "after": shell(SHOW_TREE), "rest after": shell(SHOW_THE_REST)}
    finally:
        shell("tc qdisc del dev eth1 root")


def play_scenario(scenario):
    """The run folder's files. Judging them would take minutes in the guest, so that is left to the host."""
    from tailfault.experiments.run import run_plan
    from tailfault.scenario.loading import load_scenario
    from tailfault.scenario.plan import make_plan

    folder = Path(tempfile.mkdtemp())
    (folder / "scenario.yaml").write_text(json.dumps(scenario))
    ending = run_plan(make_plan(load_scenario(folder / "scenario.yaml"), 7), folder / "out", Unwatched())
    assert ending.how == "completed", ending
    return {path.name: path.read_bytes() for path in (folder / "out").iterdir()}


class Unwatched:
    def __getattr__(self, _):
        return lambda *_: None


@pytest.fixture(scope="module")
def tuned(guest):
    return guest.call(on_guests_site, play_on_a_tuned_tree)


def test_a_tuned_tree_is_the_same_before_during_and_after(tuned):
    assert all(kind in tuned["before"] for kind in ("htb", "fq_codel", "netem", "u32"))
    assert tuned["before"] == tuned["during"] == tuned["after"]
    assert tuned["rest before"] == tuned["rest after"]


@pytest.mark.parametrize(("side", "operators_ms"), [("egress", OPERATORS_DELAY_MS), ("ingress", 0)])
def test_faults_add_to_what_the_operators_tree_does(tuned, side, operators_ms):
    none, delay, bloat = (tuned["outcomes"][name, side] for name in ("none", "delay", "bloat"))

    assert delay.mechanism == "netem"
    assert delay.delivery.confirmed and bloat.delivery.confirmed
    assert none.flow.median_ms == approx(operators_ms, abs=3)
    assert delay.flow.median_ms - none.flow.median_ms == approx(40, rel=0.05)
    assert bloat.flow.median_ms - none.flow.median_ms == approx(150, rel=0.25)
    assert not delay.flow.lost and not bloat.flow.lost


@pytest.mark.parametrize("side", DIRECTIONS)
def test_fq_codel_lets_a_light_flow_past_the_filler(tuned, side):
    none, fair = (tuned["outcomes"][name, side] for name in ("none", "fair"))

    assert fair.delivery.confirmed, fair.delivery.problem
    assert fair.flow.median_ms - none.flow.median_ms < 10
    assert not fair.flow.lost


@pytest.mark.parametrize("side", DIRECTIONS)
def test_the_native_queue_expression_feeds_a_size_limit(tuned, side):
    large = tuned["outcomes"]["large", side]

    assert "queue flags bypass to" in tuned["rules"] and "NFQUEUE" not in tuned["rules"]
    assert large.delivery.confirmed, large.delivery.problem
    assert large.flow.sent and not large.flow.arrivals
    assert not large.bystander.lost


def test_a_run_blames_a_netem_delay(guest, tailfault, tmp_path):
    ends = {"nodes": ["a", "b"], "generators": "a", "services": "b"}
    scenario = {
        "lab": {"kind": "namespaces", **ends, "links": {"wan": {"from": "a", "to": "b"}}},
        "workloads": {"api": {"kind": "http", "rate": "10/s", "arrivals": "constant", "timeout": "3s"}},
        "faults": {"slow": {"kind": "delay", "link": "wan", "delay": "300ms"}},
        "schedule": {"blocks": 5, "window": "0.6s", "washout": "0.4s", "warmup": "1s"},
    }

    for name, content in guest.call(play_scenario, scenario).items():
        (tmp_path / name).write_bytes(content)
    tailfault("report", tmp_path)

    summary = json.loads((tmp_path / "summary.json").read_text())
    (row,) = [row for row in summary["attribution"] if row["fault"] == "slow"]
    assert row["verdict"] == "blamed"
    assert summary["run"]["facts"]["delay in slow"] == "netem"
