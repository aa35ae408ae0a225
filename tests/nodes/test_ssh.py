"""SSH nodes against real OpenSSH servers, from a controller in the site's client network."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import ValidationError

from tailfault.errors import EnvironmentFailure
from tailfault.experiments.ledger import LedgerEntry, WayBack, unsettled_runs
from tailfault.nodes.agent_client import AgentClient
from tailfault.nodes.node import AGENT
from tailfault.nodes.settings import NodeSettings
from tailfault.nodes.ssh.route import plan_route
from tailfault.nodes.ssh.settings import Destination, SshSettings
from tests.rigs.command import wait_until
from tests.rigs.networks import SERVER, SERVER_V6
from tests.rigs.sshd import GUEST, SUDOER, inside, make_key, public, sshd

GATEWAY = "198.18.1.2"


@pytest.fixture(scope="module")
def server(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("server")
    with sshd(site.prefix("server"), SERVER, folder, via=site.prefix("client")) as server:
        yield server


@pytest.fixture(scope="module")
def bastion(site, tmp_path_factory):
    with sshd(site.prefix("gw"), GATEWAY, tmp_path_factory.mktemp("bastion"), port=2222) as bastion:
        yield bastion


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("SSH_AUTH_SOCK", raising=False)
    (tmp_path / ".ssh").mkdir()
    return tmp_path / ".ssh"


@pytest.fixture
def host(site, server):
    """The server, within reach. No test may leave a process on it."""
    with inside(site.networks["client"]):
        yield server
    try:
        wait_until(lambda: not server.processes(), 10, "the end of every session")
    finally:
        server.signal(signal.SIGKILL)


@pytest.fixture
def ssh_agent(host, tmp_path_factory):
    """Holds a key that the server takes, whose file has no private half."""
    folder = tmp_path_factory.mktemp("agent")
    key, address = make_key(folder / "key", "rsa"), folder / "socket"
    host.authorize(key)
    with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.DEVNULL) as agent:
        try:
            wait_until(address.exists, 10, "ssh-agent")
            subprocess.run(["ssh-add", "-q", key], env={**os.environ, "SSH_AUTH_SOCK": address}, check=True)
            key.unlink()
            yield address
        finally:
            agent.terminate()


def opened(ssh, **settings):
    return NodeSettings(ssh=ssh, **settings).open("far")


def greeted(node):
    agent = AgentClient(node)
    agent.greet()
    return agent


def assert_reaches_the_server(node):
    agent = greeted(node)
    assert f"{SERVER}/24" in agent.interfaces["eth1"]
    assert agent.await_healing() == []
    assert agent.child.process.wait(10) == 0


def refusal(ssh):
    with pytest.raises(EnvironmentFailure) as raised:
        opened(ssh).start("the agent", AGENT)
    assert "far" in str(raised.value)
    return str(raised.value)


def written(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return str(path)


def environment_of(pid):
    return dict(each.split("=", 1) for each in Path(f"/proc/{pid}/environ").read_text().split("\0") if each)


def test_a_key_logs_in(host):
    node = NodeSettings.model_validate(host.node).open("far")

    assert_reaches_the_server(node)
    assert node.control_endpoints() == [(SERVER, 22)]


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


def test_ssh_agent_logs_in_unless_only_named_keys_may(host, home, ssh_agent, monkeypatch):
    monkeypatch.setenv("SSH_AUTH_SOCK", str(ssh_agent))
    only = written(home / "only", "IdentitiesOnly yes\n")

    assert_reaches_the_server(opened(host.ssh(key=None, config=written(home / "config", ""))))
    assert "there is no key to log in with" in refusal(host.ssh(key=None, config=only))


def test_a_named_key_is_found_in_a_named_agent(host, home, ssh_agent):
    config = f"IdentitiesOnly yes\nIdentityAgent {ssh_agent}\nIdentityFile {ssh_agent.with_name('key')}\n"

    assert_reaches_the_server(opened(host.ssh(key=None, config=written(home / "config", config))))


def test_keys_that_do_not_work_are_named_and_passed_over(host, home):
    wrong, locked = make_key(home / "wrong"), make_key(home / "locked", passphrase="a secret")
    keys = [wrong, locked, written(home / "garbled", "not a key")]
    config = "".join(f"IdentityFile {key}\n" for key in keys)

    message = refusal(host.ssh(key=None, config=written(home / "config", config)))

    assert f"root@{SERVER}:22: it refused {wrong}; {locked} has a passphrase" in message
    assert "garbled cannot be read as a private key" in message
    config += f"IdentityFile {host.key}\n"
    assert_reaches_the_server(opened(host.ssh(key=None, config=written(home / "config", config))))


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


def test_the_agent_becomes_root_through_sudo_and_keeps_what_it_must_know(host):
    agent = greeted(opened(host.ssh(user=SUDOER)))

    (pid,) = host.processes(AGENT)
    assert Path(f"/proc/{pid}").stat().st_uid == 0
    assert environment_of(pid)["TAILFAULT_JOURNALS"] == os.environ["TAILFAULT_JOURNALS"]
    assert environment_of(pid)["SSH_CONNECTION"].endswith(f"{SERVER} 22")
    assert agent.await_healing() == []


def test_a_user_without_the_right_to_sudo(host):
    message = refusal(host.ssh(user=GUEST))
    assert "a password is required" in message
    assert "NOPASSWD" in message

    assert_reaches_the_server(opened(host.ssh(user=GUEST, sudo=False)))


def test_an_unknown_host_key_is_refused_with_the_line_to_add(host, home):
    file = written(home / "known_hosts", "")
    advice, line = refusal(host.ssh(known_hosts=file)).splitlines()

    assert "its host key is unknown" in advice
    assert f"{line}\n" == host.known_hosts_line
    assert_reaches_the_server(opened(host.ssh(known_hosts=file, check_host_key=False)))
    assert Path(file).read_text() == ""


def test_a_changed_host_key_is_refused_whatever_ssh_config_says(host, home):
    file = written(home / "known_hosts", f"# ours\n{SERVER} {public(make_key(home / 'old'))}\n")

    message = refusal(host.ssh(known_hosts=file, config=written(home / "config", "StrictHostKeyChecking no")))

    assert "its host key has changed" in message
    assert f"{file}:2" in message


def test_a_hashed_entry_of_a_kind_that_we_would_not_ask_for_first(host, home):
    file = written(home / "known_hosts", f"{SERVER} {public(host.folder / 'host_ecdsa')}\n")
    subprocess.run(["ssh-keygen", "-H", "-f", file], check=True, capture_output=True)
    hashed, other = Path(file).read_text(), public(host.key)
    assert SERVER not in hashed
    clutter = f"@cert-authority * {other}\n@revoked * {other}\n|1|?|x ssh-rsa !\ncut short\n"

    assert_reaches_the_server(opened(host.ssh(known_hosts=written(home / "known_hosts", clutter + hashed))))


@pytest.mark.parametrize(
    ("lines", "check", "complaint"),
    [
        ("198.18.* {key}\n@revoked * {key}", True, "is revoked"),
        ("@revoked * {key}", False, "is revoked"),
        ("198.18.*,!198.18.2.? {key}", True, "is unknown"),
        ("@cert-authority * {key}", True, "cannot check certificates"),
    ],
)
def test_entries_that_do_not_vouch_for_a_host(host, home, lines, check, complaint):
    file = written(home / "known_hosts", lines.format(key=public(host.folder / "host_ed25519")))

    assert complaint in refusal(host.ssh(known_hosts=file, check_host_key=check))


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
        agent.child.expect("healed", 30)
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
    generator = node.start("the generator", "tailfault.loadgen.worker")

    simulator.send({"type": "serve", "host": SERVER, "listeners": 1, "settings": {}})
    generator.send({"type": "preflight", "jobs": [], "most_addresses": 1})

    socket.create_connection((SERVER, simulator.expect("serving", 60)["ports"][0]), 10).close()
    assert generator.expect("preflight", 60)["results"] == {}
    commands = "".join(Path(f"/proc/{pid}/cmdline").read_text() for pid in host.processes("runpy"))
    uploads = [Path(word) for word in commands.split("'") if word.startswith("/tmp/tailfault-")]
    assert [folder.stat().st_mode & 0o777 for folder in uploads] == ([] if has_libraries else [0o700] * 2)
    simulator.close()
    host.signal(signal.SIGKILL, "runpy")
    wait_until(lambda: not any(folder.exists() for folder in uploads), 20, "the removal of the uploads")
    generator.close()


def route(home, config, ssh):
    return plan_route(SshSettings(config=written(home / "config", config), **ssh))


def test_an_include_counts_only_inside_its_block_which_then_goes_on(home):
    written(home / "more", "Host *\n  Port 2200\nHost other\n  User theirs\n")
    config = "Host a\n  Include more\n  User ours\nHost *\n  User anyone\n"

    assert str(route(home, config, {"host": "a"})[0]) == "ours@a:2200"
    assert str(route(home, config, {"host": "b"})[0]) == "anyone@b:22"
    assert str(route(home, config, {"host": "me@a:1"})[0]) == "me@a:1"


def test_the_scenarios_jump_overrides_ssh_config(home):
    config = "User u\nHost a\n  ProxyJump b\nHost b\n  ProxyJump c\n"

    assert [hop.host for hop in route(home, config, {"host": "a"})] == ["c", "b", "a"]
    assert [hop.host for hop in route(home, config, {"host": "a", "jump": "d,b"})] == ["d", "b", "a"]
    assert [hop.host for hop in route(home, config, {"host": "a", "jump": "none"})] == ["a"]


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ("ProxyJump door", "goes in a circle"),
        ("Include config", "includes itself"),
        ("Port many", "many"),
        ("\nHostName", "config:2 is not a keyword and a value"),
    ],
)
def test_an_ssh_config_that_cannot_be_used(home, config, complaint):
    assert complaint in refusal({"host": "box", "config": written(home / "config", config)})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("box", ("box", None, None)),
        ("me@corp.example@box:2222", ("box", "me@corp.example", 2222)),
        ("fd00::2", ("fd00::2", None, None)),
        ("ssh://me@[fd00::2]:22", ("fd00::2", "me", 22)),
    ],
)
def test_destinations(text, expected):
    assert Destination.parse(text) == expected


@pytest.mark.parametrize(
    "ssh",
    ["", "box:0", "-oProxyCommand=x", "a b", "me:secret@box", {"host": "box", "password": "secret"}],
)
def test_bad_hosts_and_secrets_are_refused(ssh):
    with pytest.raises(ValidationError) as raised:
        NodeSettings(ssh=ssh)

    assert "secret" not in raised.value.errors()[0]["msg"]


def test_the_ledger_keeps_a_node_whole_even_if_its_key_has_gone(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    (tmp_path / "key").touch()
    given = {"ssh": {"host": "me@box", "key": "key", "timeout": "5s", "sudo": False}, "python": "~/v/python"}
    settings = NodeSettings.model_validate(given, context={"folder": tmp_path})
    LedgerEntry.create("token", {"far": WayBack(node=settings)}).close(settled=False)
    (tmp_path / "key").unlink()

    (entry,) = unsettled_runs()

    assert entry.nodes == {"far": WayBack(node=settings)}
    assert entry.nodes["far"].node.ssh.key == tmp_path / "key"
    entry.close(settled=True)


def test_opening_a_node_does_not_load_paramiko():
    code = "from tailfault.nodes.settings import *; NodeSettings(ssh='box').open('far')"

    subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; assert 'paramiko' not in sys.modules"], check=True
    )
