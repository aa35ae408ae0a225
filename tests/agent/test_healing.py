"""However a run dies in the middle of a fault, a user's node ends as it began."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.rigs.bench import probe
from tests.rigs.command import kill_together, wait_until

# Between them: link state with the routes and addresses that it takes along, an ifb, rules and helpers.
FAULTS = {
    "down": {"kind": "link_flap", "link": "wan", "down": "20s", "admin_down": True},
    "bloat": {"kind": "queue_bloat", "link": "wan"},
    "slow": {"kind": "delay", "link": "wan"},
}


@pytest.fixture
def gateway(site, router, tailfault, monkeypatch):
    """Gives the router's state."""
    monkeypatch.setenv("TAILFAULT_JOURNALS", str(tailfault.folder / "journals"))
    tailfault.prefix = site.command_prefix()
    return lambda: router.state()[0]


def scenario(site, faults=FAULTS, duration_s=30):
    timeline = [{"fault": name, "at": "0.5s", "for": f"{duration_s - 1}s"} for name in faults]
    return {
        "lab": site.lab(),
        "workloads": {"health": {"kind": "http", "rate": "20/s", "timeout": "0.3s"}},
        "faults": faults,
        "schedule": {"duration": f"{duration_s}s", "timeline": timeline},
    }


def start_mid_fault(tailfault, site, gateway):
    before = gateway()
    controller = tailfault.start_run(scenario(site), until_s=0.5)
    wait_until(
        lambda: any("'eth1'" in fact and "up=0" in fact for fact in gateway()), 10, "the link going down"
    )
    return controller, before


def test_after_kill_9_the_node_heals_itself_and_no_process_is_left(tailfault, site, gateway):
    controller, before = start_mid_fault(tailfault, site, gateway)

    controller.kill()

    wait_until(lambda: not tailfault.processes(), 5, "every process ending")
    assert gateway() == before
    assert tailfault("report", tailfault.out) == 0
    assert (tailfault.summary["ending"]["how"], tailfault.summary["verdict"]) == ("killed", "inconclusive")
    assert tailfault.summary["workloads"]["health"]["ok"] > 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_heals_saves_and_reports(tailfault, site, gateway, number):
    controller, before = start_mid_fault(tailfault, site, gateway)

    controller.send_signal(number)

    assert tailfault.finish(controller) == 130
    assert gateway() == before
    assert not tailfault.processes()
    assert tailfault.summary["ending"]["how"] == "interrupted"
    assert (tailfault.out / "report.html").exists()


def test_a_frozen_controller_loses_its_lease(tailfault, site, gateway):
    controller, before = start_mid_fault(tailfault, site, gateway)

    controller.send_signal(signal.SIGSTOP)
    wait_until(lambda: gateway() == before, 15, "the lease lapsing")
    controller.send_signal(signal.SIGCONT)

    assert tailfault.finish(controller) == 4
    assert "heard nothing from the controller" in tailfault.output


def test_a_controller_that_outlives_its_agent_restores_the_node(tailfault, site, gateway):
    controller, before = start_mid_fault(tailfault, site, gateway)

    kill_together(tailfault.processes("-m\0tailfault.agent"))

    assert tailfault.finish(controller) == 4
    assert "was killed by signal 9" in tailfault.output
    assert gateway() == before


@pytest.fixture
def crashed(tailfault, site, gateway):
    """The state from before a run whose controller and agents were all killed in the middle of a fault."""
    controller, before = start_mid_fault(tailfault, site, gateway)
    kill_together([controller.pid, *tailfault.processes("-m\0tailfault.agent\0")])
    wait_until(lambda: not tailfault.processes(), 10, "the end of their helpers")
    assert gateway() != before
    return before


def test_recover_finishes_what_a_crash_left(tailfault, gateway, crashed):
    left = set(gateway()) - set(crashed)
    assert not [fact for fact in left if fact.startswith("table")], "the kernel deletes the agent's rules"
    assert {fact[:9] for fact in left if fact.startswith("link")} == {"link ['et", "link ['tf"}

    assert tailfault("recover") == 0
    assert "gw was restored from its journal." in tailfault.output
    assert gateway() == crashed

    assert tailfault("recover", "scenario.yaml") == 0
    assert "gw has nothing to undo." in tailfault.output


def test_recover_on_another_machine_finds_the_nodes_in_the_run_folder(
    tailfault, gateway, crashed, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tailfault.folder / "another machine"))

    assert tailfault("recover", tailfault.out) == 0
    assert "gw was restored from its journal." in tailfault.output
    assert gateway() == crashed


def test_what_differs_afterwards_is_named_with_exit_4(tailfault, site, gateway):
    def set_queue_length(packets):
        probe(site.prefix("gw"), "configure", calls=[["link", "set", {"dev": "eth1", "txqlen": packets}]])

    controller, before = start_mid_fault(tailfault, site, gateway)
    set_queue_length(77)

    controller.terminate()

    assert tailfault.finish(controller) == 4
    assert "not so before: eth1 has txqueuelen 77" in " ".join(tailfault.output.split())
    set_queue_length(1000)
    assert gateway() == before
    assert tailfault("recover") == 0


def test_the_next_run_notices_a_crash_first(tailfault, site, gateway, crashed):
    tailfault.out = tailfault.folder / "second"

    tailfault.run(scenario(site, {"slow": FAULTS["slow"]}, duration_s=2))

    assert "An earlier run had crashed and left changes on gw" in tailfault.output
    assert tailfault.summary["workloads"]["health"]["failed"] == 0
    assert gateway() == crashed


def test_when_an_undo_step_fails_the_others_run_and_exit_4_names_it(tailfault, gateway, crashed):
    (path,) = Path(os.environ["TAILFAULT_JOURNALS"]).glob("*.json")
    journal = json.loads(path.read_text())
    doomed = {"do": "restore_mtu", "what": "set eth9's MTU to 1500", "interface": "eth9", "mtu": 1500}
    path.write_text(json.dumps({**journal, "undos": [doomed, *journal["undos"]]}))

    assert tailfault("recover") == 4
    assert "could not set eth9's MTU to 1500" in tailfault.output
    assert gateway() == crashed

    path.unlink()
    assert tailfault("recover") == 0


def test_a_second_run_on_the_same_link_is_refused_and_recover_leaves_the_first_alone(
    tailfault, site, gateway
):
    first = tailfault.start_run(scenario(site, {"slow": FAULTS["slow"]}), until_s=0.5)

    assert tailfault("run", "scenario.yaml", "--out", "second") == 4
    assert "another tailfault run has faults on eth1" in tailfault.output
    assert not (tailfault.folder / "second").exists()

    during = gateway()
    assert tailfault("recover", "scenario.yaml") == 0
    assert gateway() == during and any(fact.startswith("table") for fact in during)
    assert first.poll() is None

    first.terminate()
    assert tailfault.finish(first) == 130


def test_a_misspelt_interface_is_refused_before_any_change(tailfault, site, gateway):
    wrong = scenario(site) | {"lab": site.lab(links={"wan": {"node": "gw", "interface": "eht1"}})}

    assert tailfault.run(wrong) == 2
    assert 'lab.links.wan.interface: gw has no interface "eht1"; did you mean "eth1"?' in tailfault.output
    assert not tailfault.out.exists()

    nodes = {**site.lab()["nodes"], "gw": {"netns": "no-such-namespace"}}
    assert tailfault.run(scenario(site) | {"lab": site.lab(nodes=nodes)}) == 2
    assert "lab.nodes.gw.netns: there is no network namespace" in tailfault.output


def test_recover_never_calls_a_node_clean_that_it_could_not_find(
    tailfault, site, gateway, crashed, monkeypatch
):
    (entry,) = Path(os.environ["XDG_STATE_HOME"]).glob("tailfault/*.json")
    written = entry.read_text()
    entry.write_text(written.replace(site.networks["gw"], "out-of-sight"))

    assert tailfault("recover") == 4
    assert "gw was not found" in tailfault.output and entry.exists()

    entry.write_text(written)
    monkeypatch.setenv("TAILFAULT_JOURNALS", str(tailfault.folder / "elsewhere"))
    assert tailfault("recover") == 0
    assert gateway() == crashed


def test_a_local_node_is_the_controllers_own_network(tailfault, site, gateway):
    tailfault.prefix = site.prefix("gw")
    before = gateway()
    nodes = {**site.lab()["nodes"], "gw": {"local": True}}

    tailfault.run(scenario(site, {"slow": FAULTS["slow"]}, duration_s=2.5) | {"lab": site.lab(nodes=nodes)})

    assert tailfault.requests.latency_ms.median() > 20
    assert gateway() == before
