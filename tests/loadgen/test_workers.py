"""Several workers send what one would, and a master opens no port unless it is asked to."""

import json
import os
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import closing
from dataclasses import replace

import numpy as np
import psutil
import pytest

from tailfault.errors import BadInput, EnvironmentFailure
from tailfault.labs.namespaces import NamespacesLab
from tailfault.loadgen.client.generator import Generator, share_of
from tailfault.nodes.namespaces import enter_prefix
from tailfault.nodes.node import LocalNode
from tailfault.nodes.remote import ExecNode
from tests.loadgen.driving import job, run
from tests.rigs.command import wait_until
from tests.rigs.networks import missing_rig, opened

OTHER_CLOCK_S = 5000

# Arrivals are stamped by the kernel, so that a busy machine delays none of the stamps.
STAMPING_SERVER = """
import json, selectors, socket, struct, sys, time
SO_TIMESTAMPNS = 35
listener = socket.create_server(("", 8000))
listener.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
ready, seen = selectors.DefaultSelector(), []
for each in listener, sys.stdin:
    ready.register(each, selectors.EVENT_READ)
ahead = min(-time.monotonic() + time.time() for _ in range(100))
print(flush=True)
while True:
    for key, _ in ready.select():
        if key.fileobj is sys.stdin:
            sys.exit(print(json.dumps(seen)))
        if key.fileobj is listener:
            ready.register(listener.accept()[0], selectors.EVENT_READ)
            continue
        data, stamps, _, _ = key.fileobj.recvmsg(65536, 64)
        if data:
            seconds, nanoseconds = struct.unpack("ll", stamps[0][2])
            seen.append((key.fileobj.getpeername()[0], seconds + nanoseconds / 1e9 - ahead))
            key.fileobj.sendall(b"HTTP/1.1 200 OK\\r\\nContent-Length: 0\\r\\n\\r\\n")
        else:
            ready.unregister(key.fileobj)
"""


def test_three_namespaces_and_two_clocks_send_the_single_workers_schedule(namespaces):
    if os.geteuid() != 0:
        missing_rig("a time namespace needs root")
    links = {f"from-{name}": {"from": name, "to": "server"} for name in "abc"}
    settings = {"nodes": [*"abc", "server"], "links": links, "generators": "a", "services": "server"}
    with opened(NamespacesLab.model_validate(settings)) as lab:
        other_clock = ("unshare", "--time", "--monotonic", str(OTHER_CLOCK_S), "--fork", "--kill-child")
        third = ExecNode("c", (*enter_prefix(lab.nodes["c"].prefix[-2]), *other_clock), sys.executable)
        command = [*lab.nodes["server"].prefix, sys.executable, "-c", STAMPING_SERVER]
        jobs = [job("probe", 3, url=f"http://{lab.topology.addresses['server']}:8000", rate="60/s")]
        with (
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
            closing(Generator(lab.nodes["a"], lab.nodes["b"], third)) as generator,
        ):
            server.stdout.readline()
            generator.preflight(jobs)
            result = run(generator, jobs)
            facts = generator.clock_facts()
            preflight, *seen = json.loads(server.communicate()[0])

    due_s = jobs[0].traffic.due_s
    assert result.requests.due_s.tolist() == due_s.tolist()
    assert set(result.requests.outcome) == {"ok"}
    assert preflight[1] < result.zero and len(seen) == len(due_s)
    for number, node in enumerate("abc"):
        arrivals = sorted(at for peer, at in seen if peer == lab.topology.addresses[node])
        late_ms = (np.array(arrivals) - result.zero - due_s[number::3]) * 1000
        # A worker's wait for a processor is on record, and is no error of its clock.
        unexplained_ms = late_ms - result.requests.lag_ms[number::3].to_numpy()
        print(node, "late", np.median(late_ms), "unexplained", np.median(unexplained_ms), facts)
        assert abs(np.median(unexplained_ms)) < 1
        assert abs(np.percentile(late_ms, 10)) < 1
    assert float(facts["clock of worker 3 on c"].split()[0]) == pytest.approx(OTHER_CLOCK_S, abs=0.001)
    assert facts["clock of worker 1 on a"].startswith("+0.000000 s, to within")
    assert {sample.source for sample in result.samples} == {"worker 1 on a", "worker 2 on b", "worker 3 on c"}


def test_a_lane_stays_with_one_worker():
    traffic = job("probe", url="http://127.0.0.1:1", rate="6/s", arrivals="constant").traffic
    laned = replace(traffic, lanes=np.array([0, 0, 1, 2, 1, 0]))
    assert [share_of(laned, worker, 2).tolist() for worker in range(2)] == [[0, 1, 3, 5], [2, 4]]


def listening_ports():
    children = psutil.Process().children(recursive=True)
    ours = [child for child in children if "tailfault.loadgen" in " ".join(child.cmdline())]
    return [
        tuple(each.laddr) for child in ours for each in child.net_connections() if each.status == "LISTEN"
    ]


def ask(url, **options):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(urllib.request.Request(url, **options), timeout=20) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read()


def test_workers_match_one_selector_and_the_web_page_only_watches(serve):
    def answer_once(call):
        call.send(b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")
        call.hang_up()

    server = serve(answer_once)
    jobs = [job(name, url=f"{server.url}/{name}", rate="30/s") for name in ("one", "two")]
    with closing(Generator(LocalNode(), LocalNode())) as generator:
        trials = generator.preflight(jobs)
        assert sorted(call.line.split()[1] for call in server.calls) == ["/one", "/two"]
        assert listening_ports() == []
        with pytest.raises(BadInput, match=f"cannot listen on port {server.port}: Address already in use"):
            generator.show(server.port)
        page = generator.show(0)
        assert listening_ports() == [("127.0.0.1", int(page.rpartition(":")[2]))]

        def meddle():
            for path in ("/swarm", "/stop", "/stats/reset", "/user"):
                assert ask(page + path, data=b"user_count=0&spawn_rate=1")[0] == 403
                assert ask(page + path)[0] == 405  # Locust itself takes none of them on a GET

        result = run(generator, jobs, actions=[(0.1, meddle)])
        planned = sum(len(each.traffic.due_s) for each in jobs)

        def shown():
            return json.loads(ask(f"{page}/stats/requests")[1])

        wait_until(lambda: shown()["stats"][-1]["num_requests"] == planned, 20, "the page counts them all")
        assert (len(shown()["workers"]), shown()["state"]) == (2, "running")
        assert ask(page)[0] == 200
        assert ask(page, headers={"Host": "elsewhere.test"})[0] == 403
        assert ask(page, headers={"Origin": "http://elsewhere.test"})[0] == 403

    assert result.requests.outcome.tolist() == ["ok"] * planned
    assert len({call.peer_port for call in server.calls}) == len(server.calls) == planned + 2
    for call in server.calls:
        lowest, highest = trials[call.line.split()[1][1:]].selector.source_ports
        assert lowest <= call.peer_port <= highest


def test_a_worker_without_a_route_stops_the_run_before_it_begins(namespaces, serve):
    server = serve(lambda call: call.reply())
    settings = {
        "nodes": [*"ab"],
        "links": {"ab": {"from": "a", "to": "b"}},
        "generators": "a",
        "services": "b",
    }
    with (
        opened(NamespacesLab.model_validate(settings)) as lab,
        closing(Generator(LocalNode(), lab.nodes["a"])) as generator,
        pytest.raises(EnvironmentFailure, match=f"worker 2 on a cannot reach 127.0.0.1 port {server.port}"),
    ):
        generator.preflight([job("probe", url=server.url, rate="1/s")])
