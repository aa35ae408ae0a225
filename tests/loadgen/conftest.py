import contextlib
import socket

import pytest

from tailfault.loadgen.client.generator import Generator
from tests.loadgen.driving import PreparedNode
from tests.loadgen.server import Server


@pytest.fixture
def serve():
    with contextlib.ExitStack() as stack:
        yield lambda *script, **options: stack.enter_context(contextlib.closing(Server(*script, **options)))


@pytest.fixture
def closed_port():
    """Held without listening, so that it refuses connections and nobody else can take it."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def generator_on():
    with contextlib.ExitStack() as stack:
        yield lambda node: stack.enter_context(contextlib.closing(Generator(node)))


@pytest.fixture
def generator(generator_on):
    return generator_on(PreparedNode())
