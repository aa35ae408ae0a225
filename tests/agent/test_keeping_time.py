"""What the agent does ahead of an edge and to go first, and how the delay line reports its lag."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from tailfault.agent.changes import Drop, Port, Repeat, Step
from tailfault.agent.switches.switch import Switch
from tailfault.agent.timeline import Timeline
from tests.rigs.bench import PORT, await_deliveries, probe
from tests.rigs.networks import SERVER

WATCHING = """
from tailfault.agent.kernel.link_state import WatchedLinkState
from tailfault.agent.kernel.network import Network
network = Network()
watched = WatchedLinkState(network, "eth1")
assert watched.still_holds()
network.add_detours(["10.72.0.0/16"], {server!r})
try:
    assert not watched.still_holds()
    assert "10.72.0.0/16" in str(WatchedLinkState(network, "eth1").saved.facts)
finally:
    network.delete_detours(["10.72.0.0/16"], {server!r})
"""
OVERWORKED = """
import os, time
from tailfault.agent.kernel.processes import ask_for_real_time
ask_for_real_time()
print(os.sched_getscheduler(0) & os.SCHED_FIFO)
while time.process_time() < 0.2:
    pass
print(os.sched_getscheduler(0) & os.SCHED_FIFO)
"""


class Listening(Switch):
    def __init__(self):
        self.heard = []

    def get_ready(self, change):
        self.heard.append("ready")

    def engage(self, change, for_s):
        self.heard.append("on")

    def release(self):
        self.heard.append("off")

    def retune(self, change, for_s):
        self.heard.append("stays")


def test_a_switch_gets_ready_shortly_before_its_step_and_never_while_it_is_on(monkeypatch):
    switch, change = Listening(), Drop(Port("eth0"))
    steps = [Step(0, "cut", change, 1.0, 1.1), Step(1, "cut", change, 1.2, 1.3)]
    timeline = Timeline(steps, {0: switch, 1: switch}, 0.0, list)
    heard = {}
    for now in (0.5, 0.9, 0.999, 1.0, 1.05, 1.1, 1.2, 1.3):
        monkeypatch.setattr(timeline, "_now_s", lambda now=now: now)
        timeline.play()
        heard[now], switch.heard = " ".join(switch.heard), []

    expected = {0.9: "ready", 1.0: "on", 1.1: "off ready", 1.2: "on", 1.3: "off"}
    assert {now: words for now, words in heard.items() if words} == expected


def test_repeated_steps_follow_straight_on_and_are_not_played_if_they_come_late(monkeypatch):
    switch = Listening()
    timeline = Timeline([Step(0, "cut", Drop(Port("eth0")), 1.0, 2.0)], {0: switch}, 0.0, list)
    orders = {1.5: [Repeat((0,), 1, 1.0), Repeat((0,), 2, 3.0)], 6.5: [Repeat((0,), 3, 5.0)]}
    heard, reports = {}, []
    for now in (1.0, 1.5, 2.0, 3.0, 4.0, 5.0, 6.5, 7.0):
        monkeypatch.setattr(timeline, "_now_s", lambda now=now: now)
        reports += [*timeline.repeat(orders.get(now, ())), *timeline.play()]
        heard[now], switch.heard = " ".join(switch.heard), []

    expected = {1.0: "on", 2.0: "stays", 3.0: "off", 4.0: "on", 5.0: "off"}
    assert {now: words for now, words in heard.items() if words} == expected
    assert [(each.number, each.began_s, each.ended_s, each.problem) for each in reports] == [
        (0, 1, 2, None),
        (1, 2, 3, None),
        (2, 4, 5, None),
        (3, 6.5, 6.5, "its order came 500 ms late, so it was not played"),
    ]


def test_the_agent_needs_only_the_standard_library():
    path = os.pathsep.join(each for each in sys.path if "site-packages" not in each)
    script = "import tailfault.agent.serve"
    subprocess.run([sys.executable, "-S", "-c", script], env={"PYTHONPATH": path}, check=True)


def test_real_time_is_given_up_by_a_process_that_does_not_pause():
    before, after = subprocess.check_output([sys.executable, "-c", OVERWORKED], text=True).split()
    if before == "0":
        pytest.skip("this user may not ask for real time")
    assert after == "0"


def test_a_links_saved_state_is_read_again_once_a_route_is_added(site):
    time.sleep(1.2)  # the kernel announces a new link's state up to a second late
    script = WATCHING.format(server=SERVER)
    subprocess.run([*site.prefix("gw"), sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("direction", ["forward", "reverse"])
def test_packets_that_a_stalled_delay_line_missed_void_that_window_and_show_as_lag(router, site, direction):
    """Nothing is held when it stalls, and nothing comes after, so only its socket can tell."""
    sender, target = ("client", SERVER) if direction == "forward" else ("server", "198.18.1.1")
    steps = router.steps({"stall": {"kind": "pause_storm", "direction": direction}}, 600, start_s=0)
    with router.injecting(steps) as (injector, _):
        injector.start(time.monotonic())
        (line,) = [
            each for each in psutil.Process().children(True) if "helpers.delay_line" in str(each.cmdline())
        ]
        time.sleep(0.2)
        line.suspend()
        try:
            sent_for_s = probe(site.prefix(sender), "burst", address=target, port=PORT + 2, count=60_000)
        finally:
            line.resume()
        time.sleep(0.3)
        injector.cut_short()
        (delivery,), samples = await_deliveries(injector)

    assert "could not keep up" in delivery.problem
    assert max(each.value for each in samples if each.series == "lag_ms") > 1e3 * sent_for_s / 2


def test_a_flood_that_begins_with_a_cut_loses_no_handshake(two_site):
    faults = {
        "flood": {"kind": "bulk_flood", "rate": "10Mbit/s"},
        "cut": {"kind": "link_flap", "down": "50ms"},
    }
    steps = two_site.steps(faults, 0.9)
    with two_site.injecting(steps) as (injector, _):
        injector.start(time.monotonic())
        deliveries, samples = await_deliveries(injector)

    assert all(delivery.confirmed for delivery in deliveries)
    assert max(each.value for each in samples if each.series == "bulk_bytes") > 0
