"""What the tests of SSH nodes do with a node."""

import pytest

from tailfault.errors import EnvironmentFailure
from tailfault.nodes.agent_client import AgentClient
from tailfault.nodes.node import AGENT
from tailfault.nodes.settings import NodeSettings
from tests.rigs.networks import SERVER

GATEWAY = "198.18.1.2"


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
