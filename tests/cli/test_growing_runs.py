"""Whole runs whose schedule grows: until they are decided, and in place of void blocks."""

import contextlib
import json
import os
import signal
import time

import numpy as np

from tailfault.store.reader import open_run, read_manifest
from tests.loadgen.server import Call, Server
from tests.rigs.command import wait_until
from tests.rigs.web import web_server

SLOT = {"window": "0.3s", "washout": "0.2s", "warmup": "0.5s"}
LOOKER = "tailfault.experiments.live.looker"


def verdicts(summary):
    return {row["fault"]: row["verdict"] for row in summary["attribution"]}


def test_a_decided_fault_leaves_the_run_and_a_kill_keeps_its_verdict(tailfault, namespaces):
    scenario = {
        "workloads": {"api": {"kind": "http", "rate": "60/s"}},
        "faults": {
            "slow": {"kind": "delay", "link": "wan", "delay": "60ms"},
            "placebo": {"kind": "placebo", "link": "wan"},
        },
        # No run this short has the samples for it, so the placebo stays.
        "slos": [{"workload": "api", "latency": {"p99.9": "1h"}, "during": ["placebo"]}],
        "schedule": SLOT,
    }
    controller = tailfault.start_run(scenario, until_s=0)

    def slow_has_left():
        windows = read_manifest(tailfault.out).windows
        return windows[-1].block - max(each.block for each in windows if each.condition == "slow") >= 2

    wait_until(slow_has_left, 150, "the fault leaving the schedule")
    controller.kill()
    controller.wait()
    wait_until(lambda: not tailfault.processes(), 10, "every process ending")

    assert tailfault("report", tailfault.out) == 0
    assert tailfault.summary["ending"]["how"] == "killed" and verdicts(tailfault.summary)["slow"] == "blamed"


def test_a_run_ends_once_it_is_decided_and_each_build_gets_its_own_requests(tailfault):
    with web_server(think_s=0.02) as old, web_server(think_s=0.15) as new:
        builds = {name: f"http://127.0.0.1:{each.port}" for name, each in (("old", old), ("new", new))}
        workloads = {"api": {"kind": "http", "rate": "40/s"}}
        tailfault.run({"lab": "none", "workloads": workloads, "builds": builds, "schedule": SLOT})

    summary, run = tailfault.summary, open_run(tailfault.out)
    assert [row["verdict"] for row in summary["comparisons"]] == ["worse"]
    assert "Decided: control on new, worse." in tailfault.output
    assert run.ending.how == "completed" and 5 < run.manifest.duration_s < 120
    assert len(run.requests) == run.manifest.workloads["api"].planned
    sent = run.requests[run.requests.outcome == "ok"]
    starts_s = [0.5, *(each.handover_s for each in run.manifest.windows[:-1])]
    judged = sent[sent.due_s >= 0.5]
    is_new = np.array([bool(each.build) for each in run.manifest.windows])
    is_new = is_new[np.searchsorted(starts_s, judged.due_s, "right") - 1]
    assert judged.latency_ms[is_new].min() >= 150
    # Besides, it had the preflight, and half of the warm-up.
    assert 0 < len(new.arrivals) - is_new.sum() <= 1 + 10
    assert len(old.arrivals) + len(new.arrivals) == 2 + len(sent)

    assert tailfault("report", tailfault.out) == 0
    assert tailfault.summary["comparisons"] == summary["comparisons"]


def test_a_fixed_run_whose_worker_is_stopped_plays_those_blocks_again(tailfault, namespaces):
    with web_server(think_s=0.1) as server:
        scenario = {
            "workloads": {"api": {"kind": "http", "rate": "30/s", "url": f"http://127.0.0.1:{server.port}/"}},
            "faults": {"slow": {"kind": "delay", "link": "wan", "delay": "100ms"}},
            "schedule": {"blocks": 6, "window": "0.3s", "washout": "0.3s", "warmup": "0.5s"},
        }
        controller = tailfault.start_run(scenario, until_s=3)
        assert not tailfault.processes(LOOKER)
        for number, pause_s in ((signal.SIGSTOP, 2), (signal.SIGCONT, 0)):
            for pid in tailfault.processes("tailfault.loadgen.locust.worker"):
                os.kill(pid, number)
            time.sleep(pause_s)
        code = tailfault.finish(controller)

    summary, row = tailfault.summary, tailfault.row("api", "slow")
    assert "is played again, because tailfault itself stalled" in tailfault.output
    assert (code, summary["valid"], row["verdict"]) == (0, True, "blamed")
    assert summary["run"]["windows"][-1]["block"] >= 6
    assert len(tailfault.requests) == summary["run"]["workloads"]["api"]["planned"]


def test_a_run_that_loses_its_live_analysis_is_broken(tailfault):
    with contextlib.closing(Server(Call.reply)) as server:
        workloads = {"api": {"kind": "http", "rate": "20/s", "url": server.url}}
        slos = [{"workload": "api", "latency": {"p99": "1s"}}]
        controller = tailfault.start_run({"lab": "none", "workloads": workloads, "slos": slos}, until_s=0)
        (looker,) = tailfault.processes(LOOKER)
        os.kill(looker, signal.SIGKILL)

        assert tailfault.finish(controller) == 4
    reason = json.loads((tailfault.out / "windows.json").read_text())["ending"]["reason"]
    assert reason == "the live analysis on this machine was killed by signal 9"
