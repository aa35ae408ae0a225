"""The ways to a real server, and what is said and left when a connection fails or ends."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tailfault.agent.messages import Healed
from tailfault.errors import EnvironmentFailure
from tailfault.loadgen.messages import Tried, TryWorkloads
from tailfault.nodes.node import AGENT
from tailfault.nodes.settings import NodeSettings
from tailfault.sim.messages import Serve, Serving
from tests.nodes.ssh.visits import GATEWAY, assert_reaches_the_server, greeted, opened, refusal, written
from tests.rigs.command import wait_until
from tests.rigs.networks import SERVER, SERVER_V6
from tests.rigs.sshd import GUEST, public, sshd


def test_a_proxy_command_reaches_a_host_that_we_cannot(server):
    assert_reaches_the_server(NodeSettings.model_validate(server.node_from_outside).open("far"))


def test_a_failing_proxy_command_is_quoted(home):
    config = written(home / "config", "ProxyCommand echo no tunnel to %h >&2\n")

    assert "no tunnel to box" in refusal({"host": "box", "config": config})


def test_ipv6(host, site, tmp_path):
    with sshd(site.prefix("server"), SERVER_V6, tmp_path / "v6", port=2200) as server:
        node = opened(server.ssh(host=f"root@[{SERVER_V6}]:2200", user=None, port=None))

        assert_reaches_the_server(node)
        assert node.control_endpoints() == [(SERVER_V6, 2200)]


def test_an_alias_from_an_included_file(host, home):
    written(home / "config", "Include conf.d/*.conf\nHost *\n  User nobody\n")
    written(home / "lab_hosts", f"lab-box {public(host.folder / 'host_ed25519')}\n")
    written(
        home / "conf.d/lab.conf",
        f"Host box\n  HostName {SERVER}  # rack 2\n  User=root\n  IdentityFile {host.key}\n"
        "  UserKnownHostsFile ~/.ssh/none ~/.ssh/lab_hosts\n  HostKeyAlias lab-box\n",
    )

    assert_reaches_the_server(opened("box"))


def test_a_chain_of_jump_hosts(host, bastion, home):
    written(home / "known_hosts", host.known_hosts_line + bastion.known_hosts_line)
    written(
        home / "config",
        f"Host box\n  HostName {SERVER}\n  ProxyJump door,root@{GATEWAY}:2222\n"
        f"Host door\n  HostName {GATEWAY}\n  Port 2222\n"
        f"Host *\n  User root\n  IdentityFile {bastion.key}\n  IdentityFile {host.key}\n",
    )
    node = opened("box")

    agent = greeted(node)

    assert len(bastion.processes("sshd")) == 2
    assert node.control_endpoints() == [(GATEWAY, 2222), (SERVER, 22)]
    assert agent.await_healing() == []
    wait_until(lambda: not bastion.processes(), 20, "the end of the jump host's sessions")


def test_a_jump_host_is_verified_too(host, bastion):
    message = refusal(host.ssh(jump=f"root@{GATEWAY}:2222"))

    assert f"jump host root@{GATEWAY}:2222: its host key is unknown" in message


def test_a_host_that_accepts_and_never_speaks_is_hung_up_on(home):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        address = f"127.0.0.1:{mute.getsockname()[1]}"
        message = refusal({"host": address, "timeout": "1s", "config": written(home / "config", "")})

        assert f"{address}: the SSH greeting took more than 1 s" in message
        with mute.accept()[0] as accepted, accepted.makefile("rb") as heard:
            accepted.settimeout(10)
            assert heard.read().startswith(b"SSH-2.0")


def test_a_closed_port(host):
    assert f"{SERVER}:23: connecting failed: Connection refused" in refusal(host.ssh(port=23))


def test_a_missing_python(host):
    with pytest.raises(EnvironmentFailure, match=r"the agent on far \(198.18.2.2\): python4 was not found"):
        opened(host.ssh(), python="python4").start("the agent", AGENT)


@pytest.mark.parametrize(
    ("victim", "number", "cause"),
    [
        ("sshd", signal.SIGKILL, "was lost"),
        ("sshd", signal.SIGSTOP, "was silent for 3 s"),
        (AGENT, signal.SIGKILL, "a signal ended it"),
    ],
)
def test_an_end_in_mid_run_is_noticed_and_explained(host, victim, number, cause):
    agent = greeted(opened(host.ssh(timeout="3s"), python="/usr/bin/python3"))

    host.signal(number, victim)

    with pytest.raises(EnvironmentFailure, match=cause):
        agent.child.expect(Healed, 30)
    assert agent.await_healing() is None
    host.signal(signal.SIGCONT)


def test_an_idle_connection_lasts_until_it_is_killed(host):
    child = opened(host.ssh(timeout="2s")).start("the agent", AGENT)
    with pytest.raises(subprocess.TimeoutExpired):
        child.process.wait(3)
    assert host.processes(AGENT)

    child.process.kill()

    assert child.process.wait(10) == 255


@pytest.mark.parametrize("has_libraries", [True, False])
def test_a_generator_and_a_simulator_run_there(host, has_libraries):
    system = subprocess.check_output(["/usr/bin/python3", "-c", "import sys; print(sys.version_info[:2])"])
    if not has_libraries and system.decode().strip() != str(sys.version_info[:2]):
        pytest.skip("the system's Python cannot load our libraries")
    node = opened(host.ssh(), python=sys.executable) if has_libraries else opened(host.ssh(user=GUEST))
    simulator = node.start("the simulated server", "tailfault.sim")
    generator = node.start("the generator", "tailfault.loadgen.locust.worker")

    generator.send(TryWorkloads([]))
    simulator.send(Serve(SERVER, 1, {}))

    socket.create_connection((SERVER, simulator.expect(Serving).ports[0]), 10).close()
    assert generator.expect(Tried).results == {}
    commands = "".join(Path(f"/proc/{pid}/cmdline").read_text() for pid in host.processes("runpy"))
    uploads = [Path(word) for word in commands.split("'") if word.startswith("/tmp/tailfault-")]
    assert [folder.stat().st_mode & 0o777 for folder in uploads] == ([] if has_libraries else [0o700] * 2)
    simulator.close()
    host.signal(signal.SIGKILL, "runpy")
    wait_until(lambda: not any(folder.exists() for folder in uploads), 20, "the removal of the uploads")
    generator.close()
