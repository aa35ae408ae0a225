import json
import re
import shutil
from pathlib import Path

import pytest

from tailfault.errors import BadInput
from tailfault.scenario.identity import inputs_of
from tailfault.scenario.plan import make_plan
from tailfault.scenario.saved_run import NO_COPIES, copy_inputs, open_scenario
from tailfault.scenario.secrets import left_out
from tests.rigs.command import undecided

FORMAT_1 = Path(__file__).parents[1] / "store/format_1"


def saved_run(root, **workloads):
    """A format 1 folder, made to speak of a scenario whose files are in `root`/mine."""
    mine, folder = root / "mine", shutil.copytree(FORMAT_1, root / "run")
    mine.mkdir()
    (mine / "trace.csv").write_text("time_s\n" + "".join(f"{row / 10}\n" for row in range(50)))
    (mine / "login.json").write_text('{"password": "hunter2"}')
    (mine / "input.json").write_text('{"inputs": [1, 2]}')
    faults = {"slow": {"kind": "delay", "link": "wan"}}
    (mine / "s.yaml").write_text(json.dumps({"workloads": workloads, "faults": faults}))
    plan = make_plan(open_scenario(mine / "s.yaml").scenario, 5)
    inputs, windows = inputs_of(plan.scenario), [each.model_dump() for each in plan.schedule.windows]
    change(folder, seed=5, inputs=inputs, settings={"load": "1x"}, windows=windows)
    (folder / "scenario.yaml").write_text(plan.resolved_yaml())
    assert not list(copy_inputs(plan.scenario, inputs, folder))
    return folder, plan


def change(folder, **fields):
    (folder / "run.json").write_text(json.dumps(json.loads((folder / "run.json").read_text()) | fields))


def test_a_moved_folder_plans_the_same_run_after_its_inputs_are_gone(tmp_path):
    folder, first = saved_run(
        tmp_path, **{"a.b": {"kind": "http", "trace": "trace.csv", "body_file": "input.json"}}
    )
    shutil.rmtree(tmp_path / "mine")
    opened = open_scenario(folder.rename(tmp_path / "moved"))
    again = make_plan(opened.scenario, opened.scenario.outline.seed)
    assert again.schedule.windows == first.schedule.windows
    assert again.traffic["a.b"].due_s.tolist() == first.traffic["a.b"].due_s.tolist()
    assert len(opened.notes_on(again)) == 1
    assert "Its seed was 5" in opened.notes_on(make_plan(opened.scenario, 6))[-1]


def test_a_body_with_a_secret_is_not_copied_but_is_looked_for_and_checked(tmp_path):
    folder, _ = saved_run(tmp_path, api={"kind": "http", "body_file": "login.json"})
    assert not (folder / "inputs").exists()
    body = (tmp_path / "mine/login.json").rename(tmp_path / "elsewhere.json")
    with pytest.raises(BadInput, match=r"workloads\.api\.body_file: .*login\.json is gone"):
        open_scenario(folder)
    body = body.rename(tmp_path / "login.json")
    assert open_scenario(folder).scenario.workloads["api"].body_file == body
    body.write_text("{}")
    with pytest.raises(BadInput, match=r"workloads\.api\.body_file: .*differs"):
        open_scenario(folder)
    assert "login.json has changed" in open_scenario(folder, allow_changed=True).notes[-1]


@pytest.mark.parametrize("how", ["asked", "large"])
def test_no_copy_is_made_on_request_or_past_the_cap(tmp_path, monkeypatch, how):
    if how == "asked":
        monkeypatch.setenv(NO_COPIES, "1")
    else:
        monkeypatch.setattr("tailfault.scenario.saved_run.MOST_BYTES_COPIED", 100)
    folder, _ = saved_run(tmp_path, api={"kind": "http", "trace": "trace.csv"})
    assert not (folder / "inputs").exists()
    assert open_scenario(folder).scenario.workloads["api"].trace == tmp_path / "mine/trace.csv"


def test_secrets_are_asked_for_by_name(tmp_path, monkeypatch):
    url, body = "http://127.0.0.1:9/?token=sk-1", {"password": "sk-2", "note": "REDACTED"}
    folder, _ = saved_run(tmp_path, api={"kind": "http", "url": url, "body": body})
    with pytest.raises(BadInput, match=r"(?s)TAILFAULT_WORKLOADS_API_URL\n.*_API_BODY_PASSWORD$"):
        open_scenario(folder)
    monkeypatch.setenv("TAILFAULT_WORKLOADS_API_URL", url)
    monkeypatch.setenv("TAILFAULT_WORKLOADS_API_BODY_PASSWORD", "sk-2")
    scenario = open_scenario(folder).scenario
    assert (scenario.workloads["api"].url, scenario.workloads["api"].body) == (url, body)
    assert "sk-" not in make_plan(scenario, 5).resolved_yaml()


def test_a_secret_in_a_nodes_prefix_is_left_out_and_asked_for(tmp_path, monkeypatch):
    prefix = ["ssh", "-oStrictHostKeyChecking=no", "jump", "kubectl", "--token", "sk-3", "exec", "--"]
    lab = {"kind": "hosts", "nodes": {"pod": {"exec": prefix}}, "links": {}}
    workloads = {"api": {"kind": "http", "url": "http://127.0.0.1:9", "rate": "1/s"}}
    file = tmp_path / "scenario.yaml"
    file.write_text(json.dumps({"lab": lab, "workloads": workloads}))
    file.write_text(make_plan(open_scenario(file).scenario, 5).resolved_yaml())

    assert "sk-3" not in file.read_text()
    monkeypatch.setenv("TAILFAULT_LAB_NODES_POD_EXEC_5", "sk-3")
    assert list(open_scenario(file).scenario.lab.nodes["pod"].exec) == prefix


def test_a_url_keeps_no_secret_wherever_it_stands(tmp_path, monkeypatch):
    url = "https://u:sk-1@host.invalid/x?sig=sk-2"
    stages = {"find": {"body": f"see {url}", "headers": {"Referer": url}}, "say": {"prompt": f"Read {url}"}}
    workloads = {
        "chat": {"kind": "llm", "model": url, "extra_body": {"cb": url}},
        "rag": {"kind": "pipeline", "stages": stages},
    }
    folder, plan = saved_run(tmp_path, **workloads)

    assert "sk-" not in plan.resolved_yaml()
    assert all({"sk-1", "sk-2"} <= set(call.envelope.secrets) for _, call in plan.calls().values())
    variables = left_out(open_scenario(folder, to_send=False).scenario.document.data).values()
    assert len(variables) == 5
    for variable in variables:
        monkeypatch.setenv(variable, url)
    assert open_scenario(folder).scenario.workloads["chat"].extra_body == {"cb": url}


@pytest.mark.parametrize("within", ["", "scenario.yaml"])
def test_a_saved_run_keeps_the_length_of_its_answers(tmp_path, within):
    def lengths(path):
        calls = make_plan(open_scenario(path / within).scenario, 5).calls().values()
        return [int(re.search(rb'"max_tokens":(\d+)', call.script.request(0))[1]) for _, call in calls]

    rag = {"kind": "pipeline", "stages": {"say": {"prompt": "hi"}}}
    folder, plan = saved_run(
        tmp_path, chat={"kind": "llm"}, log={"kind": "llm", "trace": "trace.csv"}, rag=rag
    )
    assert lengths(folder) == [256] * 3
    assert {each.timeout_s for each in (*plan.traffic.values(), *plan.traffic["rag"].calls)} == {120}

    saved = folder / "scenario.yaml"
    saved.write_text(re.sub(r".*max_tokens: 256\n", "", saved.read_text()))
    assert lengths(folder) == [32] * 3


def test_two_secrets_never_share_a_variable():
    found = left_out({"workloads": {name: {"headers": {"Key": "REDACTED"}} for name in ("a-b", "a.b")}})
    assert len(set(found.values())) == 2


def test_a_folder_without_hashes_opens_with_a_note():
    opened = open_scenario(FORMAT_1)
    assert "no hashes" in opened.notes_on(make_plan(opened.scenario, opened.scenario.outline.seed))[-1]


def test_imported_runs_and_other_folders_are_refused(tmp_path):
    with pytest.raises(BadInput, match="a folder with no run"):
        open_scenario(tmp_path)
    folder = shutil.copytree(FORMAT_1, tmp_path / "run")
    change(folder, origin={"tool": "k6", "requests_file": "a", "faults_file": "b", "randomised": False})
    with pytest.raises(BadInput, match="imported from k6"):
        open_scenario(folder)


def test_a_real_run_is_repeated_from_its_folder_alone(tailfault):
    (trace := tailfault.folder / "trace.csv").write_text("time_s\n0\n0.11\n0.15\n0.4\n0.42\n")
    workloads = {"api": {"kind": "http", "trace": "trace.csv"}}
    scenario = undecided({"lab": "none", "workloads": workloads, "schedule": {"duration": "1s"}})
    assert tailfault.run(scenario) == 3
    first = tailfault.requests.due_s.tolist()
    trace.unlink()
    assert tailfault("run", tailfault.out.rename(tailfault.folder / "sent"), "--out", tailfault.out) == 3
    assert first and tailfault.requests.due_s.tolist() == first
    assert tailfault.summary["run"]["seed"] == 7
