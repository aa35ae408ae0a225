"""The open loop, over real sockets: what is sent when, and that every request gets one true record."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from tailfault.loadgen.client import worker
from tailfault.loadgen.messages import SetEnd
from tailfault.records import LAG_SERIES
from tailfault.store.tables import GAPS, REQUESTS
from tests.loadgen.driving import PreparedNode, job, run
from tests.loadgen.server import DONE, FINISH, Call, token
from tests.rigs.forks import ForkServer


def after(seconds):
    def script(call):
        time.sleep(seconds)
        call.reply()

    return script


def test_arrivals_go_on_through_a_stall_and_wait_from_their_scheduled_time(serve, generator):
    def stall(call):
        time.sleep(max(0, server.calls[0].at + 2 - time.monotonic()))
        call.reply()

    server = serve(stall)
    result = run(generator, [job("probe", 2.4, url=server.url, rate="50/s")])

    requests = result.requests
    stall_ends_s = server.calls[0].at + 2 - result.zero
    stalled = requests[requests.due_s < stall_ends_s]
    assert list(requests.outcome) == ["ok"] * 120
    assert len(stalled) >= 100
    assert sum(call.at - result.zero < stall_ends_s for call in server.calls) >= 85
    assert (stalled.latency_ms >= (stall_ends_s - stalled.due_s) * 1000).all()


def test_thirty_requests_at_once_meet_no_connection_cap(serve, generator):
    def answer_when_all_are_here(call):
        while len(server.calls) < 30 and time.monotonic() < call.at + 3:
            time.sleep(0.01)
        after(0.2)(call)

    server = serve(answer_when_all_are_here)
    cameras = job("gate", kind="camera", url=server.url, cameras=30, fps=1, sync="burst", timeout="2s")
    requests = run(generator, [cameras]).requests

    assert list(requests.outcome) == ["ok"] * 30
    assert requests.latency_ms.min() >= 200
    assert sorted(requests.source) == list(range(30))
    assert requests.connect_ms.notna().all()


def test_requests_in_flight_at_the_end_each_get_one_outcome(serve, generator):
    server = serve(lambda call: call.wait_for_close() if len(server.calls) % 10 == 0 else after(0.2)(call))
    planned = job("probe", 0.5, url=server.url, rate="40/s", timeout="1s")
    result = run(generator, [planned])

    requests = result.requests
    assert np.array_equal(requests.due_s, planned.traffic.due_s)
    assert set(requests.outcome) == {"ok", "timeout"}
    assert (requests[requests.outcome == "timeout"].latency_ms >= 1000).all()
    assert requests.ttft_ms.isna().all() and requests.output_tokens.isna().all()

    handed_over = set()
    for update in result.updates:
        assert (update.requests.schema, update.gaps.schema) == (REQUESTS, GAPS)
        handed_over.update(update.requests["due_s"].to_pylist())
        assert handed_over >= {due_s for due_s in planned.traffic.due_s if due_s < update.settled_s}
    assert result.updates[-1].settled_s >= 0.5
    assert result.updates[-1].failure is None


def test_a_rate_beyond_the_generator_ends_on_time_and_says_what_was_not_sent(closed_port, generator):
    url = f"http://127.0.0.1:{closed_port}"
    result = run(generator, [job("flood", 1.0, url=url, rate="500000/s", timeout="400ms")])

    requests = result.requests
    unsent = requests[requests.outcome == "not_sent"]
    assert len(requests) == requests.due_s.nunique() == 500_000
    assert len(unsent) > 100_000
    assert unsent.lag_ms.isna().all()
    assert result.took_s < 6
    assert max(sample.value for sample in result.samples) >= 200


def test_a_schedule_that_comes_in_instalments_is_kept_whole(serve, generator, monkeypatch):
    monkeypatch.setattr(worker, "AHEAD_S", 1.0)
    monkeypatch.setattr(worker, "_STEP_S", 0.05)
    server = serve(after(0.2))
    planned = job("api", 4.0, url=server.url, rate="50/s", timeout="5s")

    # The controller is held up for longer than the worker has been told of.
    requests = run(generator, [planned], actions=[(0.5, lambda: time.sleep(2.5))]).requests

    assert list(requests.due_s) == list(planned.traffic.due_s)
    assert set(requests.outcome[requests.due_s < 1]) == {"ok"}
    assert set(requests.outcome) == {"ok", "not_sent"}
    assert len(server.calls) == (requests.outcome == "ok").sum()


def test_both_kinds_of_worker_go_on_to_an_end_that_is_moved_and_no_further(serve, generator, tmp_path):
    (tmp_path / "users.py").write_text(
        "from locust import HttpUser, constant\n"
        "class Visitor(HttpUser):\n"
        "    tasks, wait_time = [lambda user: user.client.get('/')], constant(0.05)\n"
    )
    server = serve(Call.reply)
    jobs = [
        job("api", 60, url=server.url, rate="20/s", timeout="5s"),
        job("users", 60, kind="locustfile", url=serve(Call.reply).url, file=tmp_path / "users.py", users=1),
    ]
    generator.preflight(jobs)
    moves = [(0.1, SetEnd(2.5, is_final=False)), (1.0, SetEnd(2.5, is_final=True))]
    actions = [(at_s, lambda end=end: generator.set_end(jobs, end)) for at_s, end in moves]

    result = run(generator, jobs, actions=actions, end=SetEnd(1.0, is_final=False))

    assert list(result.of("api").due_s) == list(jobs[0].traffic.due_s[:50]) and len(server.calls) == 1 + 50
    assert 1.5 < result.of("users").due_s.max() < 3.5 and not result.updates[-1].failure


def test_running_out_of_descriptors_is_our_failure(serve, generator_on):
    server = serve(after(0.3))
    node = PreparedNode("import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (20, 64))")
    cameras = job("gate", kind="camera", url=server.url, cameras=100, fps=1, sync="burst", timeout="3s")
    requests = run(generator_on(node), [cameras]).requests

    counts = requests.outcome.value_counts()
    assert 20 < counts["ok"] < 64, "the soft limit is raised to the hard one"
    assert counts["ok"] + counts["not_sent"] == 100
    assert "Too many open files" in requests.error.dropna().iloc[0]


def test_a_request_past_the_limit_in_flight_is_not_sent(serve, generator_on):
    server = serve(Call.wait_for_close)
    node = PreparedNode("import tailfault.records; tailfault.records.MAX_IN_FLIGHT = 5")
    requests = run(generator_on(node), [job("api", 0.5, url=server.url, rate="40/s", timeout="2s")]).requests

    assert list(requests.outcome) == ["timeout"] * 5 + ["not_sent"] * 15
    assert requests.error.iloc[-1] == "the generator already had 5 of these requests in flight"


def test_stop_interrupts_what_is_in_flight_and_sends_no_more(serve, generator):
    server = serve(Call.wait_for_close)
    planned = job("probe", 30, url=server.url, rate="20/s", timeout="20s")
    result = run(generator, [planned], actions=[(0.5, generator.stop)])

    requests = result.requests
    assert set(requests.outcome) == {"interrupted"}
    assert 10 <= len(requests) < 100
    assert np.array_equal(requests.due_s, planned.traffic.due_s[: len(requests)])
    assert result.updates[-1].settled_s <= requests.due_s[0]
    assert result.updates[-1].failure is None


@pytest.mark.parametrize(
    ("fatal", "said"), [(signal.SIGKILL, "killed by signal 9"), (signal.SIGSTOP, "said nothing")]
)
def test_a_lost_worker_is_noticed_and_its_requests_are_accounted_for(serve, generator_on, fatal, said):
    node = PreparedNode()
    planned = job("probe", 30, url=serve(after(0.1)).url, rate="50/s")
    result = run(
        generator_on(node), [planned], actions=[(0.8, lambda: node.child.process.send_signal(fatal))]
    )

    requests = result.requests
    assert said in result.updates[-1].failure
    assert set(requests.outcome) == {"ok", "interrupted"}
    assert np.array_equal(requests.due_s, planned.traffic.due_s[: len(requests)])
    assert node.child.process.wait(5) == -signal.SIGKILL


def test_a_worker_that_was_held_up_reports_its_lag_and_counts_from_the_schedule(serve, generator_on):
    node = PreparedNode()
    pause = [
        (0.3, lambda: os.kill(node.child.process.pid, signal.SIGSTOP)),
        (0.3, lambda: time.sleep(0.4)),
        (0.3, lambda: os.kill(node.child.process.pid, signal.SIGCONT)),
    ]
    result = run(
        generator_on(node), [job("probe", 1.5, url=serve(Call.reply).url, rate="50/s")], actions=pause
    )

    requests = result.requests
    assert {(sample.source, sample.series) for sample in result.samples} == {("generator", LAG_SERIES)}
    assert max(sample.value for sample in result.samples) > 350
    assert min(sample.value for sample in result.samples) < 350
    assert requests.lag_ms.max() > 350
    assert (requests.latency_ms > requests.lag_ms).all()


def test_the_worker_ends_mid_run_when_its_input_closes(serve, generator_on):
    node = PreparedNode()
    generator = generator_on(node)
    generator.load([job("probe", 60, url=serve(Call.wait_for_close).url)])
    generator.start(time.monotonic(), [])
    time.sleep(0.3)
    node.child.hang_up()
    assert node.child.process.wait(10) == 0


@pytest.mark.parametrize(
    "preamble",
    [
        "import itertools, time; steps = itertools.count(2e9, -60); time.time = lambda: next(steps)",
        "import ctypes; find = ctypes.CDLL.__getattr__\n"
        "ctypes.CDLL.__getattr__ = lambda library, name: find(library, name.replace('timerfd', 'absent'))",
    ],
    ids=["the wall clock steps back", "there is no timerfd"],
)
def test_timing_holds_when(serve, generator_on, preamble):
    server = serve(after(0.05))
    result = run(
        generator_on(PreparedNode(preamble, ForkServer())), [job("probe", 0.5, url=server.url, rate="40/s")]
    )

    requests = result.requests
    assert list(requests.outcome) == ["ok"] * 20
    assert requests.latency_ms.between(50, 2000).all()
    assert (np.sort([call.at for call in server.calls]) >= result.zero + requests.due_s).all()


def test_locust_hears_of_every_request_and_no_request_leaves_garbage(serve, generator_on, tmp_path):
    report = tmp_path / "report.json"
    node = PreparedNode(f"""
import atexit, gc, json, sys
import locust.env
environments = []
create = locust.env.Environment.create_local_runner
locust.env.Environment.create_local_runner = lambda self: environments.append(self) or create(self)

@atexit.register
def report():
    total = environments[0].stats.total
    gc.set_debug(gc.DEBUG_SAVEALL)
    gc.collect()
    leaked = [each for each in gc.garbage if type(each).__name__ in ("Exchange", "Answer", "Connection")]
    heavy = sorted({{"numpy", "pydantic", "pyarrow"}} & set(sys.modules))
    json.dump([total.num_requests, total.num_failures, len(leaked), heavy], open({str(report)!r}, "w"))
""")
    scripts = {
        "whole": lambda call: call.stream(token(), FINISH, DONE),
        "cut": lambda call: call.stream(token(), end=False),
        "garbage": lambda call: call.send(b"nonsense\r\n"),
        "silent": Call.wait_for_close,
    }
    jobs = [
        job(name, 0.5, kind="llm", url=serve(script).url, rate="40/s", timeout="800ms")
        for name, script in scripts.items()
    ]
    generator = generator_on(node)
    run(generator, jobs)
    generator.close()

    assert json.loads(report.read_text()) == [80, 60, 0, []]


def test_importing_the_generator_patches_nothing():
    check = (
        "import requests, socket, sys; before = socket.socket\n"
        "import tailfault.loadgen.client.generator, tailfault.workloads.kinds\n"
        "assert socket.socket is before and not {'gevent', 'locust'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
