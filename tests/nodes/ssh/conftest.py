"""Real OpenSSH servers, met from a controller in the site's client network."""

import signal

import pytest

from tests.nodes.ssh.visits import GATEWAY
from tests.rigs.command import wait_until
from tests.rigs.networks import SERVER
from tests.rigs.sshd import inside, sshd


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
