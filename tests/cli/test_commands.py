"""The commands that send nothing."""

import json
import subprocess
import sys

import pytest


@pytest.mark.parametrize("options", [[], ["--url", "http://127.0.0.1:8000/v1?a=b#c", "--model", "$x: #y"]])
def test_init_writes_a_scenario_that_plans_without_a_warning(tailfault, options):
    assert tailfault("init", *options) == 0
    assert tailfault("plan", "scenario.yaml", "--json") == 0

    plan = json.loads(tailfault.output)
    assert plan["warnings"] == []
    assert plan["workloads"]["chat"]["simulated"] == (not options)
    assert {path.name for path in tailfault.folder.iterdir()} == {"scenario.yaml", "tailfault.schema.json"}
    first_line = (tailfault.folder / "scenario.yaml").read_text().splitlines()[0]
    assert first_line == "# yaml-language-server: $schema=tailfault.schema.json"
    assert "workloads" in json.loads((tailfault.folder / "tailfault.schema.json").read_text())["properties"]


def test_init_overwrites_nothing_and_checks_its_url(tailfault):
    tailfault.write("mine")

    assert tailfault("init") == 2
    assert tailfault("init", "other.yaml", "--url", "localhost:8000") == 2
    assert "must start with http://" in tailfault.output
    assert [path.read_text() for path in tailfault.folder.iterdir()] == ["mine"]


def test_plan_prints_the_peak_of_a_real_trace(tailfault, shared):
    data = shared / "data"
    chat = {"kind": "llm", "trace": str(data / "azure/AzureLLMInferenceTrace_code.csv")}
    chat["prompts"] = str(data / "fastchat/mt_bench_question.jsonl")
    cameras = {"kind": "camera", "frames": str(data / "intel-sample-videos/car-frames")}
    scenario = tailfault.write({"load": "2x", "workloads": {"[bold]chat": chat, "cameras": cameras}})

    assert tailfault("plan", scenario) == 0
    assert "peak 12.05/s" in tailfault.output and "[bold]chat" in tailfault.output
    assert tailfault("plan", scenario, "--json") == 0
    rates = [
        (each["peak_rps"], each["offered_rps"]) for each in json.loads(tailfault.output)["workloads"].values()
    ]
    assert rates == [pytest.approx((12.05, 24.1)), (96, 192)]


@pytest.mark.parametrize("command", ["plan", "run"])
def test_a_wrong_scenario_exits_2_and_changes_nothing(tailfault, command):
    scenario = tailfault.write(
        "workloads:\n  a: {kind: http}\nfaults:\n  slow: {kind: delay, link: wan, delay: 20}\n"
    )

    assert tailfault(command, scenario) == 2
    assert (
        tailfault.output == 'tailfault: scenario.yaml:4: faults.slow.delay: "20" needs a unit, such as 20ms\n'
    )
    assert [path.name for path in tailfault.folder.iterdir()] == [scenario]


def test_report_refuses_what_is_no_run_folder(tailfault):
    assert tailfault("report", ".") == 2


def test_doctor_tries_every_fault(tailfault, namespaces):
    assert tailfault("doctor") == 0
    assert "yes  protection_switch" in tailfault.output


def test_importing_tailfault_patches_nothing():
    check = (
        "import requests, socket, ssl, sys, time; before = socket.socket, ssl.SSLContext, time.sleep\n"
        "import tailfault.cli.app, tailfault.experiments.run\n"
        "assert before == (socket.socket, ssl.SSLContext, time.sleep) and 'gevent' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", check], check=True)


def test_plan_lists_every_change_by_node_without_a_commands_secrets(tailfault):
    faults = {
        "slow": {"kind": "delay", "link": "wan", "loss": "1%", "scope": {"port": 8000}},
        "hole": "mtu-black-hole",
        "job": {
            "kind": "command",
            "link": "wan",
            "start": "HF_TOKEN=hunter2 train --password hunter2 --key $KEY",
        },
    }

    assert tailfault("plan", tailfault.write({"workloads": {"a": {"kind": "http"}}, "faults": faults})) == 0

    on_a, on_b = tailfault.output.split("Changes on router-")[1:]
    assert "netem delay 20ms loss 1%" in on_a and "only port 8000" in on_a and "netem" not in on_b
    assert "ip link set dev wan mtu 1280" in on_a and "ip link set dev wan mtu 1280" in on_b
    assert "HF_TOKEN=REDACTED train --password REDACTED --key $KEY" in on_b
