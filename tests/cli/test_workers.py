"""Workers and locustfiles, through the command."""

import json
import os
import signal

import pytest

from tailfault.cli.app import app
from tailfault.errors import BadInput
from tailfault.scenario.loading import load_scenario
from tailfault.scenario.plan import make_plan
from tests.rigs.command import undecided

PROBE = {"kind": "camera", "cameras": 4, "fps": 10}
USERS = """
from locust import HttpUser, constant, task

class Prober(HttpUser):
    wait_time = constant(0.01)

    @task
    def probe(self):
        self.client.get("/v2/health/ready")
"""


def test_a_lost_worker_gives_a_partial_report(tailfault):
    scenario = {"lab": "none", "workers": 2, "workloads": {"gate": PROBE}, "schedule": {"duration": "60s"}}
    process = tailfault.start_run(scenario, until_s=1.5)
    workers = set(tailfault.processes("tailfault.loadgen.locust.worker\0"))
    assert len(workers) == 2
    os.kill(max(workers), signal.SIGKILL)
    assert tailfault.finish(process) == 4
    assert "on this machine was killed by signal 9" in " ".join(tailfault.output.split())
    requests = tailfault.requests
    assert set(requests.query("outcome == 'ok'").source) == {0, 1, 2, 3}
    assert set(requests.outcome) <= {"ok", "interrupted"}
    assert (tailfault.out / "report.html").exists() and tailfault.processes() == []
    facts = json.loads((tailfault.out / "run.json").read_text())["facts"]
    assert {"clock of worker 1 on this machine", "clock of worker 2 on this machine"} <= set(facts)


def test_a_fault_meets_a_locustfile_and_workers_on_two_nodes(tailfault, namespaces):
    tailfault.write(USERS, "users.py")
    scenario = {
        "load": "2x",
        "workers": ["edge", "bulk"],
        "workloads": {"gate": PROBE, "mine": {"kind": "locustfile", "file": "users.py", "users": 2}},
        "faults": {"slow": {"kind": "delay", "link": "wan", "delay": "100ms"}},
        "schedule": {"duration": "3s", "timeline": [{"fault": "slow", "at": "1.5s", "for": "1s"}]},
    }
    assert tailfault.run(undecided(scenario)) == 3
    manifest = json.loads((tailfault.out / "run.json").read_text())
    assert manifest["workloads"]["mine"]["description"].startswith("4 users")
    faulted = tailfault.requests.query("1.7 < due_s < 2.3")
    assert set(faulted.workload) == {"gate", "mine"} and faulted.latency_ms.min() > 95
    assert {tailfault.row(name, "slow")["verdict"] for name in ("gate", "mine")}.isdisjoint({"invalid"})


def test_a_plan_claims_no_rate_for_a_closed_loop(tmp_path):
    (tmp_path / "users.py").write_text(USERS)
    scenario = {
        "workloads": {"mine": {"kind": "locustfile", "file": "users.py"}},
        "faults": {"slow": {"kind": "delay", "link": "wan"}},
        "slos": [{"workload": "mine", "latency": {"p95": "1s"}}],
        "schedule": {"blocks": 8},
    }
    (tmp_path / "scenario.yaml").write_text(json.dumps(scenario))
    plan = make_plan(load_scenario(tmp_path / "scenario.yaml"), seed=1)
    assert plan.warnings() == []
    assert plan.detects().endswith("That assumes that the users of mine send 100 requests in a window.")


def test_abort_if_watches_a_closed_loop(tailfault):
    tailfault.write(USERS, "users.py")
    scenario = {
        "lab": "none",
        "workloads": {"mine": {"kind": "locustfile", "file": "users.py"}},
        "schedule": {"duration": "60s"},
        "abort_if": {"latency": {"p50": "1us"}, "over": "1s"},
    }
    assert tailfault.run(scenario) == 3
    assert "requests of mine took over 1us" in " ".join(tailfault.output.split())


@pytest.mark.parametrize(
    ("workers", "complaint"),
    [
        (0, "at least one worker"),
        (True, "at least one worker"),
        ([], "at least one worker"),
        ({"edge": "two"}, "at least one worker"),
        (65, "limit of 64"),
        (["edge", "egde"], 'no node "egde"'),
    ],
)
def test_bad_workers_are_named_by_line(tmp_path, workers, complaint):
    file = tmp_path / "scenario.yaml"
    file.write_text(f"workloads: {{gate: {{kind: camera}}}}\nworkers: {json.dumps(workers)}\n")
    with pytest.raises(BadInput, match=f"scenario.yaml:2: workers: .*{complaint}"):
        load_scenario(file)


@pytest.mark.parametrize(
    ("words", "port"),
    [("s.yaml", None), ("s.yaml --web", 8089), ("--web s.yaml", 8089), ("--web 9000 s.yaml", 9000)],
)
def test_web_takes_a_port_or_none(monkeypatch, tmp_path, words, port):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.yaml").touch()
    monkeypatch.setattr(
        "tailfault.cli.run.run_scenario", lambda *_, web_port, **__: pytest.exit(repr(web_port))
    )
    with pytest.raises(pytest.exit.Exception, match=f"^{port}$"):
        app(["run", *words.split()])
