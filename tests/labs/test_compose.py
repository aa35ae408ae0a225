"""Compose projects as labs: read without Docker, checked against Compose itself, and run on a real engine."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tailfault.errors import BadInput, EnvironmentFailure
from tailfault.labs.containers import keeper
from tailfault.labs.containers.variables import expand
from tailfault.nodes.node import NodeGone
from tailfault.nodes.topology import End, toward
from tailfault.scenario.loading import load_lab
from tests.rigs.bench import Bench, probe_server
from tests.rigs.command import undecided, wait_until
from tests.rigs.dockerd import require_compose

SHIPPED = Path(__file__).resolve().parents[2] / "labs/compose"

INTRICATE = {
    ".env": '# a comment\nexport SIZE=2 # two\nBACK="${SIDE:-back}"\nCOMPOSE_PROFILES=metrics\n',
    "base.yaml": "services: {backend: {image: x, networks: [back]}}",
    "more/compose.yaml": "services: {cache: {image: x}}",
    "compose.yaml": """
name: shop-${SIZE}
include: [more/compose.yaml]
x-front: &front {image: x, networks: [front]}
services:
  web: {<<: *front, networks: {front: , back: {aliases: [www]}}}
  browser: *front
  api:
    extends: {file: base.yaml, service: backend}
    deploy: {replicas: "${SIZE}"}
  db: {image: x, networks: ["${BACK}"]}
  proxy: {image: x, network_mode: "service:db"}
  plain: {image: x}
  agent: {image: x, network_mode: host}
  debug: {image: x, profiles: [debug]}
  metrics: {<<: *front, profiles: [metrics]}
  spare: {image: x, scale: 0}
networks: {front: , back: }
""",
}
TWO_STAGES = {
    "compose.yaml": "name: shop-${SIDE:-none}\nservices: {web: {image: x}}",
    ".env": "SIDE=usual",
    "first.env": "SIDE=first",
    "second.env": "SIDE=${SIDE}-second",
}
IDLE = {"image": "busybox:stable", "init": True, "command": ["sleep", "3600"]}


@pytest.fixture(autouse=True)
def no_compose_variables(monkeypatch):
    for name in ("SIZE", "SIDE", "BACK", *(name for name in os.environ if name.startswith("COMPOSE_"))):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def compose_program(rig):
    require_compose()


@pytest.fixture
def engine(docker_engine, compose_program, monkeypatch):
    """No test may leave a container or a network."""
    monkeypatch.setenv("DOCKER_HOST", docker_engine.address)
    before = docker_engine.names(), len(docker_engine.api.networks())
    yield docker_engine
    assert (docker_engine.names(), len(docker_engine.api.networks())) == before


def lab_in(folder, files, **settings):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text if isinstance(text, str) else json.dumps(text))
    lab = {"kind": "compose", "file": "compose.yaml", **settings}
    (folder / "scenario.yaml").write_text(json.dumps({"lab": lab}))
    return load_lab(folder / "scenario.yaml")


def project(**services):
    return {"compose.yaml": {"name": "trial", "services": services}}


def compose(folder, *arguments):
    return subprocess.run(
        ["docker", "compose", *arguments], cwd=folder, check=True, capture_output=True
    ).stdout


def test_services_that_share_a_network_have_a_link(tmp_path):
    topology = lab_in(tmp_path, INTRICATE).topology()

    def peers(name):
        return {link.partition("->")[2] for link in topology.links if link.startswith(f"{name}->")}

    assert peers("browser") == {"web", "metrics"}
    assert peers("db") == {"web", "api-1", "api-2"}
    assert peers("plain") == {"cache"}
    assert peers("agent") == set()
    link = topology.links["web->proxy"]
    assert (link.near, link.far, link.shared) == (End("web", toward("db")), End("db", toward("web")), True)


@pytest.mark.parametrize(
    ("folder", "files", "variables"),
    [
        ("any", INTRICATE, {}),
        ("any", INTRICATE, {"SIZE": "3", "COMPOSE_PROFILES": "debug,metrics"}),
        ("any", {**INTRICATE, ".env": "SIZE=1\nBACK=back\nCOMPOSE_PROJECT_NAME=other"}, {}),
        ("_My Lab.v2", {"compose.yaml": "services: {web: {image: x}}"}, {}),
        ("any", TWO_STAGES, {"COMPOSE_ENV_FILES": "first.env,second.env"}),
        ("any", TWO_STAGES, {"COMPOSE_DISABLE_ENV_FILE": "true"}),
        ("2", {"compose.yaml": 'services: {web: {image: x, scale: "${COMPOSE_PROJECT_NAME}"}}'}, {}),
    ],
)
def test_the_project_is_what_compose_makes_of_it(
    compose_program, tmp_path, monkeypatch, folder, files, variables
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / folder)
    topology = lab_in(tmp_path / folder, files).topology()

    theirs = json.loads(compose(tmp_path / folder, "config", "--format", "json"))

    counts = {
        name: service.get("scale", service.get("deploy", {}).get("replicas", 1))
        for name, service in theirs["services"].items()
    }
    expected = {
        name if count == 1 else f"{name}-{n + 1}" for name, count in counts.items() for n in range(count)
    }
    assert set(topology.nodes) == expected
    assert topology.description.startswith(f"the Compose project {theirs['name']}:")


def test_a_file_that_is_a_symbolic_link_belongs_to_the_folder_of_the_link(compose_program, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/compose.yaml").symlink_to("stages/live.yaml")

    lab = lab_in(tmp_path / "shop", {"stages/live.yaml": "services: {web: {image: x}}"})

    assert json.loads(compose(tmp_path / "shop", "config", "--format", "json"))["name"] == "shop"
    assert lab.topology().description == "the Compose project shop: web"


def test_a_service_that_a_provider_runs_is_no_node(tmp_path):
    with pytest.raises(BadInput, match="a provider runs it"):
        lab_in(tmp_path, project(web=IDLE, model={"provider": {"type": "model"}}), services="model")


def test_a_later_file_adds_to_or_overrides_an_earlier(tmp_path):
    files = {
        "compose.yaml": "services: {a: {networks: [x]}, b: {networks: [x]}, c: {networks: [y]}}",
        "test.yaml": "services: {a: {networks: [y]}, b: {networks: !override [y]}, d: {networks: [x]}}",
    }

    links = lab_in(tmp_path, files, file=list(files)).topology().links

    assert {"a->c", "a->d", "b->c"} <= set(links) and "b->d" not in links


@pytest.mark.parametrize(
    ("text", "expanded"),
    [
        ("$A ${A} $$A $UNSET.", "1 1 $A ."),
        ("${EMPTY:-x} ${EMPTY-x} ${UNSET-x} ${UNSET:=x}", "x  x x"),
        ("${A:+y}${EMPTY:+n}${EMPTY+y}${UNSET+n}", "yy"),
        ("${UNSET:-${ALSO:-${A}}}}", "1}"),
    ],
)
def test_variables_expand_as_in_the_shell(text, expanded):
    assert expand(text, {"A": "1", "EMPTY": ""}) == expanded


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"generators": "brwser"}, r'scenario.yaml:1: lab.generators: .*did you mean "browser"'),
        ({"services": "api"}, "name one, such as api-1"),
        ({"services": "debug"}, r"add profiles: \[debug\]"),
        ({"links": {"wan": "browser->db"}}, "lab.links.wan.link: .*share no network"),
        ({"links": {"wan": "proxy->db"}}, "loopback"),
        ({"links": {"wan": "web->api"}}, "name one, such as api-1"),
        ({"flood": {"from": "web", "to": "spare"}}, "lab.flood.to: .*no replicas"),
        ({"addresses": {"web": "nowhere"}}, "lab.addresses.web: "),
        ({"project": "My Shop"}, "lab.project: may hold only"),
        ({"file": []}, "lab.file: names no file"),
        ({"file": "absent.yaml"}, "does not exist"),
    ],
)
def test_a_mistake_in_the_scenario_is_explained(tmp_path, settings, complaint):
    with pytest.raises(BadInput, match=complaint):
        lab_in(tmp_path, INTRICATE, **settings)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", ":1: has no `services`"),
        ("services:\n  a: [", ":2: this is not valid YAML"),
        ('services:\n  a: {image: "\\UFFFFFFFF"}', ":2: this is not valid YAML"),
        ('services:\n  "\\ud800": {}', ":2: .* only half of a character"),
        ("services:\n  a: " + "[" * 40, ":2: this is nested deeper"),
        ("services: {}\n---\nservices: {}", ":2: .* keep one document in a file"),
        ("services: [a]", ":1: services: must be `key: value`"),
        ("services:\n  a:\n    networks: front", ":3: services.a.networks: must be a list"),
        ("services:\n  a:\n    scale: many", ':3: services.a.scale: "many" must be a whole number'),
        ("services:\n  a:\n    scale: ${SIZE:?say how many}", ":3: .*SIZE must be set: say how many"),
        ("services:\n  a:\n    scale: ${SIZE:-1", ":3: .*no closing brace"),
        ("services:\n  a: {network_mode: 'service:b'}", ':2: .*no service "b"'),
        ("services:\n  a: {extends: a}", ":2: .*in a circle"),
        ("include: [compose.yaml]", ":1: .*in a circle"),
    ],
)
def test_a_mistake_in_the_compose_file_is_placed(tmp_path, text, complaint):
    with pytest.raises(BadInput, match=f"compose.yaml{complaint}"):
        lab_in(tmp_path, {"compose.yaml": text})


def test_planning_does_not_load_docker():
    program = (
        "import pathlib, sys; from tailfault.scenario import loading, plan;"
        "assert plan.make_plan(loading.load_scenario(pathlib.Path(sys.argv[1])), 0).steps;"
        "assert 'docker' not in sys.modules"
    )

    subprocess.run([sys.executable, "-c", program, SHIPPED / "routed.yaml"], check=True)


def test_a_lab_that_was_there_is_left_as_it_was(engine, tmp_path):
    services = project(a=IDLE, b={**IDLE, "scale": 2}, late=IDLE)
    lab = lab_in(tmp_path, services, generators="a")
    compose(tmp_path, "up", "--detach", "a", "b")
    try:
        with lab.open() as live:
            networks = engine.api.inspect_container("trial-b-2")["NetworkSettings"]["Networks"]
            assert live.hosts["b-2"] == networks["trial_default"]["IPAddress"]
            assert live.hosts["b"] == live.hosts["b-1"] != live.hosts["b-2"]
            with pytest.raises(NodeGone, match="no container for late"):
                live.nodes["late"]
        assert lab.lasting_nodes()["b-2"].container.name == "trial-b-2"
        assert len(engine.api.containers(filters={"name": "trial-"})) == 3

        compose(tmp_path, "stop")
        with lab.open():
            assert len(engine.api.containers(filters={"name": "trial-"})) == 4
        assert engine.api.containers(filters={"name": "trial-"}) == []
        assert "trial-a-1" in engine.names()
    finally:
        compose(tmp_path, "down")


@pytest.mark.parametrize(
    ("broken", "complaint"),
    [
        ({**IDLE, "init": False, "command": ["absent"]}, "(?s)did not come up.*absent"),
        ({**IDLE, "healthcheck": {"test": ["CMD", "false"], "interval": "0.1s"}}, "fails its health check"),
    ],
)
def test_a_lab_that_fails_to_come_up_is_taken_down(engine, tmp_path, broken, complaint):
    with (
        pytest.raises(EnvironmentFailure, match=complaint),
        lab_in(tmp_path, project(a=IDLE, b=broken)).open(),
    ):
        pass


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_a_run_that_is_cut_short_takes_its_lab_down(engine, tailfault, monkeypatch, ending):
    web = {**IDLE, "command": ["sh", "-c", "echo ok > /index.html; exec httpd -f -p 8000 -h /"]}
    lab = lab_in(tailfault.folder, project(client=IDLE, server=web))
    scenario = {
        "lab": {"kind": "compose", "file": "compose.yaml", "generators": "client"},
        "workloads": {"page": {"kind": "http", "url": "http://server:8000/", "rate": "20/s"}},
        "faults": {"slow": {"kind": "delay", "link": "client->server"}},
        "schedule": {"duration": "60s", "timeline": [{"fault": "slow", "at": "0s", "for": "50s"}]},
    }
    controller = tailfault.start_run(scenario, until_s=1.5)
    monkeypatch.setattr(keeper, "_LOCK_WAIT_S", 0)
    with pytest.raises(EnvironmentFailure, match="another run brought"), lab.open():
        pass

    controller.send_signal(ending)

    assert tailfault.finish(controller) == (130 if ending == signal.SIGINT else -ending)
    if ending == signal.SIGINT:
        assert "trial-client-1" not in engine.names()
        assert tailfault.summary["workloads"]["page"]["ok"] > 0
    wait_until(lambda: not tailfault.processes(), 60, "all has ended")
    assert list(Path(os.environ["TAILFAULT_JOURNALS"]).glob("*.json")) == []


def test_a_routers_link_meets_the_packets_that_pass_through(engine):
    with load_lab(SHIPPED / "routed.yaml").open() as lab:
        client, server = (engine.prefix(f"tailfault-lab-{name}-1") for name in ("client", "server"))
        with probe_server(server, lab.hosts["server"]):
            bench = Bench(lab, client, lab.hosts["server"], [engine.prefix("tailfault-lab-router-1"), server])

            played = bench.play({"kind": "delay", "delay": "30ms", "direction": "both"})

    assert played.delivery.confirmed
    assert min(played.during.forward_ms, played.during.reverse_ms) > 28
    assert lab.topology.links["wan"].flood_ends == ("client", "server")


def test_the_five_main_faults_are_blamed_between_two_plain_services(engine, tailfault):
    scenario = YAML(typ="safe").load(SHIPPED / "direct.yaml")
    shutil.copy(SHIPPED / "compose.yaml", tailfault.folder)
    scenario["lab"]["via"] = "sidecar"
    del scenario["faults"]["placebo"]
    scenario["schedule"] |= {"blocks": 7, "window": "1s", "washout": "0.4s"}

    assert tailfault.run(undecided(scenario)) == 3

    verdicts = {fault: tailfault.row("cameras", fault)["verdict"] for fault in scenario["faults"]}
    assert verdicts == dict.fromkeys(["black-hole", "bloat", "flap", "fibre-cut", "flood"], "blamed")
