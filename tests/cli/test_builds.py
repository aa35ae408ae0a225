"""Builds and a hedge in the built-in lab, where the link between the sites is slow for one workload."""

import contextlib

import pandas as pd
import pytest

from tailfault.store.reader import open_run
from tests.loadgen.server import Call, Server

pytestmark = pytest.mark.usefixtures("namespaces")


def test_each_build_meets_the_fault_unless_it_is_served_before_the_link(tailfault):
    with contextlib.closing(Server(Call.reply)) as real:
        tailfault.run(
            {
                "workloads": {"api": {"kind": "http", "rate": "40/s", "path": "/health"}},
                "faults": {
                    "far": {"kind": "delay", "link": "wan", "delay": "200ms", "scope": {"workload": "api"}}
                },
                "builds": {"old": {}, "new": f"{real.url}?token=hunter2", "local": {"node": "edge"}},
                "mitigations": {"twice": {"kind": "hedge", "after": "20ms", "node": "edge"}},
                "schedule": {"blocks": 1, "window": "0.6s", "washout": "0.3s", "warmup": "0.6s"},
            }
        )

    run, requests = open_run(tailfault.out), pd.read_parquet(tailfault.out / "requests.parquet")
    windows = {window.condition: window for window in run.manifest.windows}
    due = {
        name: requests[requests.due_s.between(window.start_s, window.end_s, inclusive="left")]
        for name, window in windows.items()
    }
    assert set(requests.outcome) == {"ok"}
    assert {name for name, own in due.items() if own.latency_ms.median() >= 200} == {"far", "far on new"}
    assert {name for name, own in due.items() if own.extra_requests.notna().any()} == {"far with twice"}
    assert due["far with twice"].extra_requests.median() == 1
    packets = {each.window: each.packets["api"] for each in run.deliveries}
    assert packets[windows["far on new"].index] > 0 and packets[windows["far on local"].index] == 0
    assert len(real.calls) > len(due["far on new"]) + len(due["control on new"])
    assert real.calls[0].line == "GET /health?token=hunter2 HTTP/1.1"
    saved = [path.read_bytes() for path in tailfault.out.rglob("*") if path.is_file()]
    assert not any(b"hunter2" in content for content in saved) and "hunter2" not in tailfault.output


def test_a_build_or_a_standby_outside_the_lab_needs_consent(tailfault, site):
    """The stranger is a namespace of the test's own, which the scenario does not list."""
    tailfault.prefix = site.prefix("client")
    scenario = {
        "lab": "none",
        "workloads": {"api": {"kind": "http", "rate": "50/s"}},
        "builds": {"old": "http://198.18.1.2:7", "new": "http://198.18.1.2:8"},
        "mitigations": {
            "spare": {"kind": "failover", "standby": "http://198.18.1.2:9", "against": "control"},
            "twice": {"kind": "hedge", "copies": 2, "against": "control"},
        },
    }

    assert tailfault.run(scenario) == 2
    said = " ".join(tailfault.output.split())
    assert "50 requests/s (up to 150 with hedging's duplicates) to http://198.18.1.2:7" in said
    assert "50 requests/s to http://198.18.1.2:8" in said
    assert "up to 50 duplicate requests/s for spare to http://198.18.1.2:9" in said
