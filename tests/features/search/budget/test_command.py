"""One short search on the real lab. Its levels are so mild that a busy machine cannot make them break."""

import json

SCENARIO = {
    "workloads": {"api": {"kind": "http", "rate": "60/s", "timeout": "2s"}},
    "slos": [{"workload": "api", "latency": {"p50": "60ms"}}],
    "schedule": {"window": "200ms", "washout": "50ms", "warmup": "200ms"},
}


def test_a_search_applies_its_levels_and_leaves_reports_and_ordinary_runs(tailfault, namespaces):
    arguments = ["--from", "1ms", "--to", "1.96ms", "--precision", "100%", "--distance", "200km"]

    code = tailfault("budget", tailfault.write(SCENARIO), *arguments, "--seed", 1, "--out", tailfault.out)

    budget = json.loads((tailfault.out / "budget.json").read_text())
    assert (code, budget["overall"]["outcome"]) == (0, "holds_throughout")
    assert "200 km of fibre (1.96 ms of added RTT): tolerated by api" in tailfault.output
    for each in budget["rounds"]:
        run = json.loads((tailfault.out / each["folder"] / "summary.json").read_text())["run"]
        assert [round(fault["injected_ms"] / 1000, 9) for fault in run["faults"].values()] == each["levels"]
    assert (tailfault.out / "budget.html").exists() and not tailfault.processes()
