"""What the sampler makes of queues, /proc and /sys. No real card is here, so its files are made up."""

import json
import os
import socket
import struct
import subprocess
import sys
import time

import pytest
from pytest import approx

from tailfault.agent.changes import Selector
from tailfault.agent.kernel.links import DeviceState
from tailfault.agent.kernel.netlink import attribute
from tailfault.agent.kernel.qdiscs import Qdisc
from tailfault.agent.sampling import counters as card
from tailfault.agent.sampling import counters as cpu_counters
from tailfault.agent.sampling.counters import stack_readings
from tailfault.agent.sampling.ports import PortState, port_readings
from tailfault.agent.sampling.server_sockets import ServerSockets, TcpInfo
from tests.rigs.networks import users_site

ROOT = 0xFFFFFFFF
DEVICE = DeviceState(2, "02:00:00:00:00:01", True, 0, 0, 0, 0)


def qdisc(kind, backlog=0, sent=0, drops=0, rate=None, parent=ROOT, own_stats=b""):
    options = attribute(1, struct.pack("=8xI24x", rate)) if rate else b""
    return Qdisc(2, 1, parent, kind, options, sent, drops, backlog, own_stats)


def state(at_s, *qdiscs, lanes=(), sent=0):
    return PortState(at_s, DEVICE._replace(sent_bytes=sent), qdiscs, lanes)


def plant(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(f"{content}\n")


def test_a_packet_waits_in_a_lane_and_then_in_the_devices_queue():
    lanes = [qdisc("tbf", 1000, rate=10_000, drops=2), qdisc("tbf", 500, rate=10_000)]
    found = port_readings(None, state(0, qdisc("tbf", 3000, rate=100_000, drops=1), lanes=lanes), False, None)

    assert (found["backlog_bytes"], found["queue_ms"], found["drops"]) == (4500, 130, 3)


def test_a_netems_delay_is_no_queue():
    held = state(0, qdisc("tbf", 9000, rate=1000), qdisc("netem", 9000, parent=1))

    assert {"backlog_bytes", "queue_ms"}.isdisjoint(port_readings(None, held, False, 1000))


def test_a_standing_queue_drains_as_fast_as_it_was_seen_to():
    before, now = state(0, qdisc("htb", 5000)), state(0.1, qdisc("htb", 5000, sent=10_000), sent=10_000)
    found = port_readings(before, now, False, 1e6)

    assert (found["queue_ms"], found["link_use"]) == approx((50, 0.1))


def test_what_needs_a_rate_is_absent_without_one():
    found = port_readings(state(0, qdisc("fq")), state(0.1, qdisc("fq", 5000), sent=100), False, None)

    assert found.keys() == {"link_up", "sent_bytes", "drops", "backlog_bytes"}


def test_marks_add_up_over_a_cards_queues():
    stats = struct.pack("=9I", 0, 1514, 0, 5, 0, 0, 0, 2, 0)
    queues = [qdisc("fq_codel", parent=number, own_stats=stats) for number in (1, 2)]

    assert port_readings(None, state(0, qdisc("mq"), *queues), False, None)["ecn_marks"] == 14


def test_both_ip_versions_count_and_a_missing_counter_is_absent(tmp_path):
    snmp = "Ip: FragFails FragCreates\nIp: 3 4\nIcmp: InDestUnreachs OutDestUnreachs\nIcmp: 1 99"
    plant(tmp_path, {"snmp": snmp, "snmp6": "Ip6FragFails \t10\nIcmp6InPktTooBigs \t20"})

    assert stack_readings(tmp_path) == {"too_big": 13, "fragments": 4, "icmp_unreachable": 21}


def test_a_request_is_unanswered_until_the_server_writes_and_only_for_its_own_workload():
    with (
        socket.create_server(("127.0.0.1", 0)) as door,
        socket.create_connection(door.getsockname()) as client,
    ):
        own = client.getsockname()[1]
        ranges = {"ours": (own, own), "other": (1, own - 1)}
        sockets = ServerSockets(
            {name: Selector(*door.getsockname(), "tcp", each) for name, each in ranges.items()}
        )

        def unanswered():
            readings = sockets.readings(time.monotonic())
            return {name: ms for name, series, ms in readings if series == "unanswered_ms"}

        with door.accept()[0] as server:
            assert unanswered() == {"ours": 0}
            client.sendall(b"?")
            time.sleep(0.05)
            assert unanswered()["ours"] >= 30
            assert ("ours", "unread_bytes", 1) in sockets.readings(time.monotonic())
            server.sendall(b"!")
            assert unanswered() == {"ours": 0}


def test_behind_a_proxy_a_node_reads_what_it_accepted_but_not_what_it_opened_or_is_ours(namespaces):
    with users_site() as site:
        program = [*site.prefix("client"), sys.executable, "-c", ACCEPTING]
        read = subprocess.run(program, capture_output=True, check=True).stdout

    assert json.loads(read) == {"opened": 0, "ours": 0, "accepted": 1}


ACCEPTING = """
import json, socket, time
from tailfault.agent.changes import Selector
from tailfault.agent.sampling.server_sockets import ServerSockets

doors = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
clients = [socket.create_connection(door.getsockname()) for door in doors]
servers = [door.accept()[0] for door in doors]
sockets, held = ServerSockets({"rest": Selector()}, [doors[1].getsockname()[1]]), {}
for name, sender in {"opened": servers[0], "ours": clients[1], "accepted": clients[0]}.items():
    sender.sendall(b"?")
    time.sleep(0.05)
    readings = sockets.readings(time.monotonic())
    held[name] = sum(ms > 30 for _, series, ms in readings if series == "unanswered_ms")
print(json.dumps(held))
"""


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"unacked_segments": 1}, 0),
        ({"unacked_segments": 1, "timeouts": 1}, 780),
        ({"unacked_segments": 3}, 780),
        ({"unacked_segments": 3, "acked_ms_ago": 5000}, 980),
    ],
)
def test_a_token_on_its_way_after_a_long_silence_is_not_overdue(changes, expected):
    idle = TcpInfo(*[0] * 10)._replace(sent_ms_ago=5, acked_ms_ago=800, least_rtt_us=20_000)

    assert idle._replace(**changes).unacked_ms(at_most_ms=1000) == expected


@pytest.fixture
def proc(tmp_path):
    """Process 7 is in a container and in our network; process 1 is the host's, in another."""
    mounts = [
        f"1 0 0:1 / {tmp_path}/v2 rw shared:1 - cgroup2 cgroup2 rw",
        f"2 0 0:2 /docker {tmp_path}/cpuset rw - cgroup cgroup rw,cpuset",
        f"3 0 0:3 /docker {tmp_path}/v1 rw - cgroup cgroup rw,cpu,cpuacct",
    ]
    files = {"self/mountinfo": "\n".join(mounts), "self/net/dev": "", "1/net/dev": "", "7/net/snmp": ""}
    plant(tmp_path / "proc", files | {"pressure/cpu": "some avg10=0 total=9000", "self/ns/net": ""})
    os.link(tmp_path / "proc/self/net/dev", tmp_path / "proc/7/net/dev")
    (tmp_path / "proc/self/ns/pid").symlink_to("pid:[4026531836]")
    return tmp_path / "proc"


@pytest.mark.parametrize(
    ("membership", "expected"),
    [
        ("0::/docker/web", {"cpu_waiting_ms": 2, "cpu_throttled_ms": 3}),
        ("0::/docker/web/init.scope", {"cpu_waiting_ms": 2, "cpu_throttled_ms": 3}),
        ("3:cpuset:/docker/web\n2:cpu,cpuacct:/docker/web", {"cpu_throttled_ms": 4}),
        ("0::/../v2/docker/web", {}),
    ],
)
def test_a_containers_cpu_is_its_cgroups(proc, membership, expected):
    files = {
        "proc/7/cgroup": membership,
        "v2/docker/web/cpu.pressure": "some avg10=0.00 total=2000\nfull avg10=0.00 total=1",
        "v2/docker/web/cpu.stat": "usage_usec 5\nthrottled_usec 3000",
        "v1/web/cpu.stat": "nr_throttled 1\nthrottled_time 4000000",
    }
    plant(proc.parent, files)

    assert cpu_counters.cpu_readings(cpu_counters.node_files(7, proc)) == expected


def test_the_hosts_cpu_is_not_that_of_a_namespace_on_it(proc):
    assert cpu_counters.node_files(1, proc) == []
    (proc / "1/net/dev").unlink()
    os.link(proc / "self/net/dev", proc / "1/net/dev")
    assert cpu_counters.cpu_readings(cpu_counters.node_files(1, proc)) == {"cpu_waiting_ms": 9}


def test_rdma_and_speed_are_read_only_if_sysfs_shows_this_very_device(tmp_path):
    counters = "device/infiniband/mlx5_0/ports/1/hw_counters"
    files = {"ifindex": 2, "address": DEVICE.hardware_address, "speed": 25_000, "dev_port": 0}
    files |= {f"{counters}/packet_seq_err": 3, f"{counters}/local_ack_timeout_err": 4}
    plant(tmp_path / "class/net/made-up0", files | {f"{counters}/rp_cnp_handled": 9})
    ours = card.Card("made-up0", DEVICE, tmp_path)
    namesake = card.Card("made-up0", DEVICE._replace(hardware_address="02:00:00:00:00:02"), tmp_path)

    assert ours.readings() == [(False, "rdma_retries", 7), (False, "rdma_congestion_notices", 9)]
    assert ours.bytes_per_s == 25e9 / 8
    assert (namesake.readings(), namesake.bytes_per_s) == ([], None)


def test_pauses_are_found_under_drivers_names_and_counted_once():
    counters = {"rx_pause_ctrl_phy": 8, "rx_prio3_pause": 8, "rx_prio3_pause_duration": 999}

    assert card.pause_frames(counters | {"tx_flow_control_xoff": 2}) == {False: 8, True: 2}
    assert card.pause_frames({"rx_packets": 5}) == {}
