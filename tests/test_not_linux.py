"""Load alone, `report` and `analyze` need nothing that only Linux has."""

from pathlib import Path

import pytest

from tests.rigs.command import FRESH, undecided


@pytest.fixture
def started(tailfault, tmp_path, monkeypatch):
    """The log of the processes that ran without Linux."""
    tailfault.program = FRESH
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent / "rigs/not_linux"))
    monkeypatch.setenv("NOT_LINUX_LOG", str(tmp_path / "started"))
    return tmp_path / "started"


def test_load_alone_runs_and_is_reported(tailfault, started):
    workloads = {"chat": {"kind": "llm", "rate": "20/s", "arrivals": "constant", "max_tokens": 4}}

    scenario = undecided({"lab": "none", "workloads": workloads, "schedule": {"duration": "1s"}})
    assert tailfault.run(scenario) == 3
    assert tailfault.summary["workloads"]["chat"]["ok"] == 20
    assert "tailfault.loadgen.locust.worker" in started.read_text() and "tailfault.sim" in started.read_text()
    assert (tailfault.out / "report.html").exists()


def test_another_tools_results_are_analysed(tailfault, started):
    rows = "".join(f"{tenth / 10},5,true\n" for tenth in range(100))
    requests = tailfault.write(f"start,latency_ms,ok\n{rows}", "requests.csv")

    assert tailfault("analyze", "--requests", requests, "--out", tailfault.out) == 0
    assert len(tailfault.requests) == 100 and started.exists()


def test_doctor_says_that_the_lab_needs_linux(tailfault, started):
    assert tailfault("doctor") == 4
    assert "on darwin" in tailfault.output and "Linux" in tailfault.output
    assert "netns" not in tailfault.output
