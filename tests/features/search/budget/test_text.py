"""A user's text stays text in each of a budget's outputs."""

from pathlib import Path

from tailfault.features.search.budget.question import Options, ask
from tailfault.features.search.budget.report import write_budget
from tailfault.scenario.loading import load_scenario
from tests.features.search.budget.test_search import budget_of
from tests.outputs.in_process import written
from tests.outputs.inspection import awkward, faults_in_folder

API, SLOW = awkward("api"), awkward("slow")


def test_a_budget(inspected, tmp_path):
    slowed = {"workloads": {API: {"kind": "http"}}, "faults": {SLOW: {"kind": "delay", "link": "wan"}}}
    slos = [{"workload": API, "latency": "41ms"}]
    scenario = load_scenario(Path(written(slowed | {"name": awkward("run"), "slos": slos})))
    budget = budget_of(ask(scenario, Options(fault=SLOW, time="60s")), tmp_path)

    write_budget(tmp_path / "out", budget)

    assert faults_in_folder(tmp_path / "out") == {}
    assert API in (tmp_path / "out" / "budget.json").read_text().replace('\\"', '"')
