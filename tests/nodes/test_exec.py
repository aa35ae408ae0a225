"""Nodes behind a command prefix, and with them the start-up that every remote node shares."""

import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from tailfault.errors import EnvironmentFailure
from tailfault.nodes.agent_client import AgentClient
from tailfault.nodes.node import AGENT
from tailfault.nodes.remote import start_remotely
from tailfault.nodes.settings import NodeSettings
from tests.rigs.networks import SERVER

THROUGH_A_SHELL = ["sh", "-c", 'exec sh -c "exec $*"', "sh"]
"""Joins the words and splits them again, as `ssh host` does."""


def opened(prefix, python=sys.executable):
    return NodeSettings(exec=prefix, python=python).open("pod")


def after(script):
    return ["sh", "-c", f'{script}; exec "$@"', "sh"]


def refusal(node, module=AGENT):
    with pytest.raises(EnvironmentFailure, match="could not start it on pod: ") as raised:
        node.start("it", module)
    return str(raised.value)


@pytest.mark.parametrize(
    "prefix",
    [[], THROUGH_A_SHELL, after("printf 'Welcome\\n{}\\nno newline'; echo careful >&2"), after("exec 2>&1")],
    ids=["plain", "through a shell", "talkative", "one stream"],
)
def test_the_agent_starts_behind_a_prefix(site, prefix):
    agent = AgentClient(opened([*site.prefix("server"), *prefix]))

    agent.greet()

    assert f"{SERVER}/24" in agent.interfaces["eth1"]
    assert agent.await_healing() == []
    assert agent.child.process.wait(10) == 0


def test_start_up_noise_is_not_taken_for_the_cause_of_death():
    child = opened(after("echo careful >&2")).start("the agent", AGENT)

    child.process.kill()

    assert child.exit_reason() == "the agent on pod was killed by signal 9"
    child.close()


def test_the_agent_runs_from_memory_and_ignores_the_nodes_files(tmp_path):
    (tmp_path / "json.py").write_text("raise SystemExit('shadowed')")
    folders = [f"{name}={tmp_path}" for name in ("HOME", "TMPDIR", "PYTHONPATH")]
    agent = AgentClient(opened(["env", "-C", str(tmp_path), *folders]))

    agent.greet()

    held = [str(each.readlink()) for each in Path(f"/proc/{agent.child.process.pid}/fd").iterdir()]
    assert any(name.startswith("/memfd:tailfault") for name in held)
    assert agent.await_healing() == []
    assert [path.name for path in tmp_path.iterdir()] == ["json.py"]


@pytest.mark.parametrize(
    ("prefix", "python", "complaint"),
    [
        (["no-such-kubectl"], "python3", "no-such-kubectl: No such file"),
        (["env"], "python4", "python4 was not found"),
        (THROUGH_A_SHELL, "/opt/none/python", "/opt/none/python was not found"),
        (after("echo 'pod web not found' >&2; exit 1"), "python3", "ended with status 1: pod web not found"),
        (after("exec </dev/null"), sys.executable, "must pass its input on"),
        ([sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"], sys.executable, "on a terminal"),
    ],
)
def test_a_failed_start_says_why(prefix, python, complaint):
    assert complaint in refusal(opened(prefix, python))


@pytest.mark.parametrize("wrappers", [8, 800])
def test_a_missing_python_is_named_at_the_end_of_a_long_complaint(wrappers):
    cause = 'exec: "python3": executable file not found in PATH'
    line = "error executing command in container: " * wrappers + cause

    said = refusal(opened(after(f"echo '{line}' >&2; echo command terminated >&2; exit 1"), "python3"))

    assert "python3 was not found" in said and cause in said and "name one as the node's `python`" in said
    assert len(said) < 1000


def test_a_command_that_never_answers_is_ended():
    started = []

    def launch(_):
        pipe = subprocess.PIPE
        command = ["sh", "-c", "echo connecting >&2; exec sleep 60"]
        started.append(subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe))
        return started[0]

    with pytest.raises(EnvironmentFailure, match="did not answer within 1 s; it last said: connecting"):
        start_remotely("the agent", AGENT, launch, patience_s=1)

    assert started[0].wait(10) == -9


@pytest.mark.parametrize(
    "given",
    [
        {"exec": "kubectl exec -i web --"},
        {"exec": []},
        {"exec": ["env", True]},
        {"exec": ["env"], "ssh": "box"},
        {"exec": ["env"], "python": "python3; reboot"},
        {"local": True, "python": "python3.12"},
    ],
)
def test_bad_settings_are_refused(given):
    with pytest.raises(ValidationError):
        NodeSettings.model_validate(given)


def test_a_script_beside_the_scenario_is_saved_with_its_whole_path(tmp_path):
    settings = NodeSettings.model_validate({"exec": ["./enter", 42, "a b"]}, context={"folder": tmp_path})

    saved = NodeSettings.model_validate_json(settings.model_dump_json())

    assert saved.exec == (str(tmp_path / "enter"), "42", "a b")
