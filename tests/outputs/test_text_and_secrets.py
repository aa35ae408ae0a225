"""Through every command: a user's text stays text in each output, and no secret is in any."""

import json
from pathlib import Path

import pytest

from tailfault.reports.folder import write_reports
from tailfault.scenario.loading import load_scenario
from tests.outputs.echo import careless_server
from tests.outputs.in_process import written
from tests.outputs.inspection import BLINK, ESCAPES, SECRET, awkward, faults_in_folder, faults_in_terminal
from tests.reports import examples, runs
from tests.reports.test_terminal import shown

API, CHAT, RAG, SLOW, JOB, NEAR, FAR = map(awkward, ("api", "chat", "rag", "slow", "job", "a", "b"))
LINK = "wan"


def scenario(url):
    """Every name that may be awkward is, and every place for a secret holds one."""
    headers = {"X-Api-Key": f"{SECRET}header", "X-Site": "${SITE}", "Cookie": f"id={SECRET}cookie"}
    stages = {
        "login": {"url": f"{url}/login?sig={SECRET}stage"},
        "auth": {"url": f"{url}/token"},
        "use": {"url": f"{url}/use", "headers": {"Authorization": "Bearer {{auth.token}}"}},
    }
    scraped = {
        "url": f"{url}/metrics?target={SECRET}scraped",
        "api_key_env": "SCRAPE",
        "interval": "200ms",
        "series": {"depth": "depth"},
    }
    return {
        "name": awkward("run"),
        "lab": {
            "kind": "namespaces",
            "name": awkward("lab"),
            "nodes": [NEAR, FAR],
            "links": {LINK: {"from": NEAR, "to": FAR, "rate": "20Mbit/s"}},
            "generators": NEAR,
            "services": FAR,
        },
        "workloads": {
            API: {
                "kind": "http",
                "url": f"{url}/api?token={SECRET}query",
                "headers": headers,
                "body": {"password": f"{SECRET}json", "site": "${BODY}"},
                "rate": "30/s",
            },
            CHAT: {
                "kind": "llm",
                "url": url,
                "model": awkward("model"),
                "api_key_env": "KEY",
                "rate": "10/s",
            },
            RAG: {"kind": "pipeline", "rate": "10/s", "stages": stages},
        },
        "faults": {
            SLOW: {"kind": "delay", "link": LINK, "delay": "30ms"},
            JOB: {"kind": "command", "link": LINK, "start": ["env", f"TOKEN={SECRET}command", "sleep", "1"]},
        },
        "mitigations": {awkward("fix"): {"kind": "right_sized_buffer", "link": LINK, "against": [SLOW]}},
        "schedule": {"blocks": 2, "window": "400ms", "washout": "100ms", "warmup": "0s"},
        "slos": [{"workload": API, "latency": {"p50": "20ms"}, "failed": "1%"}],
        "telemetry": {"capture": True, "prometheus": {awkward("gpu"): scraped}},
    }


def test_a_real_run_and_all_that_is_made_from_its_folder(tailfault, inspected, monkeypatch, namespaces):
    out = tailfault.folder / awkward("out")
    with careless_server() as server, monkeypatch.context() as live:
        live.setenv("TTY_COMPATIBLE", "1")
        live.setenv("TTY_INTERACTIVE", "1")
        assert tailfault("run", tailfault.write(scenario(server.url)), "--out", out) == 1

    sent = " ".join(server.heard)
    for place in ("header", "cookie", "query", "json", "body", "site", "key", "stage", "issued", "scrape"):
        assert SECRET + place in sent
    assert faults_in_terminal(tailfault.output) == []
    assert "left, block" in tailfault.output and API in tailfault.output
    errors = json.loads((out / "summary.json").read_text())["workloads"][API]["errors"]
    assert any(awkward("error") in message and "REDACTED" in message for message in errors)

    assert inspected("report", out, "--verbose")[0] == 0
    assert "secret" in inspected("plan", out)[1]
    assert faults_in_folder(out) == {}


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "http", "body_file": "body.json"},
        {"kind": "llm", "model": "m", "api_key_env": "KEY", "extra_body": {"auth": {"id": f"{SECRET}extra"}}},
        {"kind": "llm", "extra_body": {"cb": f"https://u:{SECRET}one@host.invalid/x?token={SECRET}two"}},
    ],
    ids=lambda settings: settings["kind"],
)
def test_a_refused_preflight(inspected, settings):
    written({"password": f"{SECRET}file"}, "body.json")
    with careless_server() as server:
        refused = settings | {"url": f"{server.url}/refuses?token={SECRET}query"}
        code, output = inspected("run", written({"lab": "none", "workloads": {API: refused}}), "--out", "out")

    assert code == 2 and awkward("error") in output and output.count("REDACTED") >= 2


HOSTS = {
    "kind": "hosts",
    "nodes": {NEAR: {"exec": ["env", f"TOKEN={SECRET}prefix"]}, FAR: {"ssh": "gw"}},
    "links": {awkward("link"): {"node": NEAR, "interface": "$(id)", "rate": "20Mbit/s"}},
}
BUILDS = {
    awkward("old"): f"http://127.0.0.1:1?key={SECRET}build",
    awkward("new"): {"url": "http://127.0.0.1:2", "headers": {"Authorization": f"Basic {SECRET}basic"}},
}
ON_HOSTS = {"lab": HOSTS, "workloads": {API: {"kind": "http", "url": "http://127.0.0.1:1"}}}
SLOWED = {"workloads": {API: {"kind": "http"}}, "faults": {SLOW: {"kind": "delay", "link": "wan"}}}
PLANS = {
    "everything": scenario("http://127.0.0.1:1"),
    "builds": SLOWED | {"builds": BUILDS},
    "interface": ON_HOSTS | {"faults": {SLOW: {"kind": "mtu_mismatch", "link": awkward("link")}}},
    "class": SLOWED
    | {"mitigations": {awkward("fix"): {"kind": "service_class", "link": "wan", "against": [SLOW]}}},
    "scope": SLOWED | {"faults": {SLOW: {"kind": "delay", "link": "wan", "scope": {"workload": API}}}},
}


@pytest.mark.parametrize("case", PLANS)
def test_a_plan(inspected, case):
    code, output = inspected("plan", written(PLANS[case]))
    assert code == 0 and SLOW in output

    code, output = inspected("plan", "scenario.yaml", "--json")
    assert code == 0 and SLOW in json.loads(output)["faults"]


WORKLOAD = "workloads:\n  api:\n    kind: http\n    "
MISTAKES = [
    WORKLOAD + "url: http://me:KEY@127.0.0.1",
    WORKLOAD + "url: 127.0.0.1?token=KEY",
    WORKLOAD + "url: http://127.0.0.1:x?token=KEY",
    WORKLOAD + "url: http://127.0.0.1/a?token=KEY\n    path: /b?token=KEY",
    WORKLOAD + "path: b?token=KEY c",
    WORKLOAD + "api_key_env: sk-KEY",
    WORKLOAD + "api_key: KEY",
    WORKLOAD + "client_key: -----BEGIN PRIVATE KEY----- KEY",
    WORKLOAD + "headers: 'Authorization: Bearer KEY'",
    WORKLOAD + "headers: ['Authorization: Bearer KEY']",
    WORKLOAD + "headers: {Authorization:Bearer KEY}",
    WORKLOAD + "headers: {Authorization: [Bearer KEY]}",
    WORKLOAD + 'headers: {Authorization: "Bearer KEY\\n"}',
    WORKLOAD + "headers:\n      Authorization: Bearer KEY\n      Authorization: Bearer KEY2",
    WORKLOAD + "headers:\n      Authorization: Bearer: KEY",
    WORKLOAD + 'headers:\n      Authorization: "Bearer KEY',
    WORKLOAD + "headers:\n      X-Key: *KEY",
    WORKLOAD + "headers:\n      X-Key: !KEY",
    WORKLOAD + "headers:\n      X-Key: @KEY",
    WORKLOAD + "body: {password: KEY}\n    body_file: scenario.yaml",
    WORKLOAD + "body: {password: KEY, when: .nan}\n    method: CONNECT",
    "workloads: {api: 'http://me:KEY@127.0.0.1'}",
    "workloads: {api: 'http://127.0.0.1?token=KEY'}",
    WORKLOAD + "\ntelemetry: {prometheus: {gpu: 'http://me:KEY@127.0.0.1'}}",
    WORKLOAD + "\ntelemetry: {prometheus: 'http://127.0.0.1?token=KEY'}",
    WORKLOAD + "\nbuilds: {old: 'http://me:KEY@127.0.0.1', new: 'ftp://127.0.0.1?key=KEY'}",
    WORKLOAD + "\nfaults: {job: {kind: command, link: wan, start: {TOKEN: KEY}}}",
    WORKLOAD + "\nlab: {kind: hosts, nodes: {gw: {exec: 'sshpass -p KEY ssh gw'}}}",
    WORKLOAD + "\nlab: {kind: hosts, nodes: {gw: {ssh: 'me:KEY@gw:x'}}}",
    WORKLOAD + "\nlab: {kind: hosts, nodes: {gw: {ssh: {host: gw, password: KEY}}}}",
    WORKLOAD + f"{json.dumps(awkward('key') + ESCAPES)}: 1",
    WORKLOAD + f"rate: {json.dumps(awkward('rate') + ESCAPES)}",
    f"workloads: {{{json.dumps(ESCAPES)}: {{kind: http}}}}",
]


@pytest.mark.parametrize("mistake", MISTAKES, ids=lambda text: text.removeprefix(WORKLOAD))
def test_a_mistake_is_named_without_its_secret(inspected, mistake):
    code, output = inspected("plan", written(mistake.replace("KEY", SECRET)))

    assert code == 2 and "scenario.yaml:" in output


@pytest.mark.parametrize(
    "words",
    [
        ("init", "--url", f"http://me:{SECRET}@127.0.0.1"),
        ("plan", awkward("file") + BLINK),
        ("report", awkward("folder") + BLINK),
        ("run", "--seed", BLINK, "scenario.yaml"),
        (BLINK,),
    ],
    ids=lambda words: ascii(words[0]),
)
def test_a_wrong_argument(inspected, words):
    assert inspected(*words)[0] == 2


def test_another_tools_log(inspected):
    workload, fault = (awkward(role).replace('"', '""') + BLINK for role in ("api", "slow"))
    rows = (f'{tick / 50},{90 if 200 <= tick < 400 else 10},true,"{workload}"' for tick in range(600))
    log = written("\n".join(["start,latency_ms,ok,workload", *rows]), awkward("log") + f"{BLINK}.csv")
    faults = written(f'fault,start,end\n"{fault}",4,8\n', awkward("faults") + ".csv")

    code, output = inspected("analyze", "--requests", log, "--faults", faults)

    assert code == 0 and SLOW in output
    assert faults_in_folder(Path("runs")) == {}


def test_the_scenario_that_init_writes(inspected):
    starter = Path("made", awkward("starter") + ".yaml")
    starter.parent.mkdir()

    assert inspected("init", starter, "--url", "http://127.0.0.1:1", "--model", awkward("model"))[0] == 0

    assert faults_in_folder(Path("made")) == {}
    assert [each.model for each in load_scenario(starter).workloads.values()] == [awkward("model")]


def test_a_report_with_every_section(tmp_path):
    """A real run that is this short blames nothing, and so explains nothing."""
    names = [awkward(str(number)) for number in range(5)]
    text = awkward("text") + ESCAPES
    analysis = examples.explained(examples.every_verdict(API, [*names, ESCAPES], text), text)

    write_reports(tmp_path, runs.analysed("one_request")[0], analysis)

    assert faults_in_folder(tmp_path) == {}
    assert faults_in_terminal(shown(analysis, width=400)) == []
