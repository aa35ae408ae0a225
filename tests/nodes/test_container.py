"""Containers as nodes, on a real engine. What every kind of node must do is in the contract suite."""

import json
import os
import signal
import socket
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
from pydantic import TypeAdapter

from tailfault.errors import BadInput, EnvironmentFailure
from tailfault.labs.hosts import HostsLab
from tailfault.nodes.agent_client import AgentClient
from tailfault.nodes.docker import engine as engine_module
from tailfault.nodes.docker.settings import ContainerSettings
from tailfault.nodes.node import NodeGone
from tailfault.nodes.settings import NodeSettings
from tests.rigs.bench import PORT, Bench, await_deliveries, probe, probe_server
from tests.rigs.command import UNPRIVILEGED, wait_until
from tests.rigs.dockerd import PLAIN_IMAGE, container_pair


@pytest.fixture(scope="module")
def pair(docker_engine):
    with container_pair(docker_engine) as pair:
        yield pair


@pytest.fixture
def no_docker_settings(monkeypatch, tmp_path):
    for name in ("DOCKER_HOST", "DOCKER_CONTEXT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    return tmp_path


def lab_of(pair, via):
    return {
        "kind": "hosts",
        "nodes": {role: member.node(via) for role, member in pair.items()},
        "links": {"wan": {"node": "client", "interface": "eth0"}},
        "generators": "client",
        "services": "server",
    }


@contextmanager
def bench_of(pair, via, watched=("client",)):
    with HostsLab.model_validate(lab_of(pair, via)).open() as lab:
        yield Bench(
            lab, pair["client"].prefix, pair["server"].address, [pair[role].prefix for role in watched]
        )


@contextmanager
def agent_on(node):
    agent = AgentClient(NodeSettings.model_validate(node).open("web"))
    try:
        agent.greet()
        yield agent
    finally:
        agent.await_healing()


def journals():
    return list(Path(os.environ["TAILFAULT_JOURNALS"]).glob("*.json"))


def test_the_engine_that_was_current_is_kept_for_recovery(no_docker_settings, monkeypatch):
    nodes = TypeAdapter(NodeSettings)
    monkeypatch.setenv("DOCKER_HOST", "unix:///first.sock")
    saved = nodes.dump_json(nodes.validate_python({"container": "web"}), exclude_defaults=True)

    monkeypatch.setenv("DOCKER_HOST", "unix:///second.sock")
    found = nodes.validate_json(saved).container

    assert (found.name, found.engine) == ("web", "unix:///first.sock")


def test_the_current_context_is_used(docker_engine, pair, no_docker_settings):
    from docker.context import ContextAPI

    (no_docker_settings / "config.json").write_text('{"currentContext": "staging"}')
    ContextAPI.create_context("staging", host=docker_engine.address)

    with agent_on({"container": pair["server"].name}) as agent:
        assert f"{pair['server'].address}/16" in agent.interfaces["eth0"]


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (7, "must be a container's name"),
        ("", "is not a container's name"),
        ("../images/web", "is not a container's name"),
        ({"name": "web", "engine": "/var/run/docker.sock"}, "neither a context's name nor an address"),
    ],
)
def test_bad_settings_are_refused(given, complaint):
    with pytest.raises(ValueError, match=complaint):
        ContainerSettings.model_validate(given)


def test_an_engine_that_is_absent_or_silent_is_no_proof_that_the_node_is_gone(tmp_path, monkeypatch):
    monkeypatch.setattr(engine_module, "DEADLINE_S", 0.3)
    settings = NodeSettings(container=ContainerSettings(name="web", engine=f"unix://{tmp_path}/sock"))

    with pytest.raises(EnvironmentFailure, match="nothing listens there") as absent:
        settings.open("web")
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(tmp_path / "sock"))
        silent.listen()
        with pytest.raises(EnvironmentFailure, match=r"silent for 0\.3 s") as mute:
            settings.open("web")

    assert not isinstance(absent.value, NodeGone) and not isinstance(mute.value, NodeGone)


def test_a_missing_or_stopped_container_is_gone(docker_engine):
    with docker_engine.running("gateway"):
        with pytest.raises(NodeGone, match='did you mean "gateway"'):
            NodeSettings.model_validate(docker_engine.node("gatewy")).open("gw")
        docker_engine.api.stop("gateway", timeout=0)
        with pytest.raises(NodeGone, match="docker start gateway"):
            NodeSettings.model_validate(docker_engine.node("gateway")).open("gw")


def test_host_networking_is_refused_unless_allowed(docker_engine):
    with docker_engine.running("bare", "host"), docker_engine.running("lodger", "container:bare"):
        for name in ("bare", "lodger"):
            with pytest.raises(BadInput, match="allow_host_network: true"):
                NodeSettings.model_validate(docker_engine.node(name)).open(name)

        with agent_on(docker_engine.node("lodger", allow_host_network=True)) as agent:
            assert "docker0" in agent.interfaces


def test_a_pid_that_is_not_the_containers_is_never_entered(docker_engine, pair, monkeypatch):
    describe = engine_module._container
    as_if_remote = lambda found: describe({**found, "State": {**found["State"], "Pid": os.getpid()}})  # noqa: E731
    monkeypatch.setattr(engine_module, "_container", as_if_remote)

    with pytest.raises(EnvironmentFailure, match="use via: sidecar"):
        NodeSettings.model_validate(pair["server"].node("enter")).open("web")
    with agent_on(pair["server"].node("auto")):
        assert len(docker_engine.sidecars()) == 1


def test_an_image_that_cannot_serve_is_explained(docker_engine, pair):
    name = pair["server"].name

    with pytest.raises(EnvironmentFailure, match=r"docker build --tag absent:1 \.$"):
        NodeSettings.model_validate(docker_engine.node(name, "sidecar", image="absent:1")).open("web")
    without_python = docker_engine.node(name, "sidecar", image=PLAIN_IMAGE)
    with (
        pytest.raises(EnvironmentFailure, match=f"(?s)python3.*`image`, {PLAIN_IMAGE}"),
        agent_on(without_python),
    ):
        pass

    wait_until(lambda: not docker_engine.sidecars(), 20, "no sidecar is left")


def test_a_sidecar_has_few_privileges_and_heals_when_it_is_stopped(docker_engine, pair):
    with bench_of(pair, "sidecar") as bench:
        steps = bench.steps({"cap": {"kind": "queue_bloat"}}, window_s=60, start_s=0)
        with bench.injecting(steps) as (injector, _):
            injector.start(time.monotonic())
            assert bench.state() != bench.pristine and len(journals()) == 1

            for sidecar in docker_engine.sidecars():
                host = docker_engine.api.inspect_container(sidecar)["HostConfig"]
                assert (host["CapAdd"], host["Privileged"]) == (["NET_ADMIN", "NET_RAW"], False)
                docker_engine.api.stop(sidecar)

            assert bench.state() == bench.pristine and journals() == []
    assert docker_engine.sidecars() == []


def test_a_sidecar_makes_its_node_forget_a_learned_mtu(pair):
    client, server = pair["client"], pair["server"]
    with bench_of(pair, "sidecar") as bench, probe_server(server.prefix, server.address):
        fault = {"kind": "mtu_mismatch", "icmp": True, "direction": "forward"}

        played = bench.play(fault, pings=(), fetches=[{"times_s": [0.2], "up": 20_000, "port": PORT}])

        assert played.delivery.confirmed, played.delivery.problem
        assert played.delivery.packets["probe"] > 0
        assert probe(client.prefix, "path_mtu", address=server.address) == 1500


@pytest.mark.parametrize("via", ["enter", "sidecar"])
def test_a_restart_in_mid_fault_is_noticed(docker_engine, via):
    with container_pair(docker_engine) as pair, bench_of(pair, via, watched=()) as bench:
        steps = bench.steps({"slow": {"kind": "delay"}}, window_s=3, start_s=0)
        with bench.injecting(steps) as (injector, _):
            injector.start(time.monotonic())
            docker_engine.api.restart(pair["client"].name, timeout=0)

            (delivery,), _ = await_deliveries(injector)

        assert not delivery.confirmed
        assert "restarted" in delivery.problem
        assert journals() == [] and docker_engine.sidecars() == []


def test_a_killed_run_of_an_ordinary_user_leaves_nothing(docker_engine, pair, tailfault):
    scenario = {
        "lab": lab_of(pair, "auto"),
        "workloads": {"health": "health-checks"},
        "faults": {"bloat": "bufferbloat"},
        "schedule": {"duration": "60s", "timeline": [{"fault": "bloat", "at": "0s", "for": "50s"}]},
    }
    pristine = probe(pair["client"].prefix, "state")
    tailfault.prefix = UNPRIVILEGED
    controller = tailfault.start_run(scenario, until_s=1)
    assert len(docker_engine.sidecars()) == 4
    assert probe(pair["client"].prefix, "state") != pristine

    controller.send_signal(signal.SIGKILL)

    wait_until(lambda: not docker_engine.sidecars() and not tailfault.processes(), 30, "all has ended")
    assert probe(pair["client"].prefix, "state") == pristine
    assert journals() == []
    assert tailfault("recover") == 0
    assert "nothing to undo" in tailfault.output


def test_a_sidecar_that_never_started_is_removed_by_the_next(docker_engine, pair):
    def stillborn(pid):
        labels = {"tailfault.sidecar": "the agent", "tailfault.owner": f"{socket.gethostname()}:{pid}"}
        return docker_engine.api.create_container(PLAIN_IMAGE, ["true"], labels=labels)["Id"]

    impossible_pid = json.loads(Path("/proc/sys/kernel/pid_max").read_text()) + 1
    stillborn(impossible_pid)
    of_a_live_run = stillborn(os.getpid())

    with agent_on(pair["server"].node("sidecar")):
        pass

    assert docker_engine.sidecars() == [of_a_live_run]
    docker_engine.api.remove_container(of_a_live_run)
