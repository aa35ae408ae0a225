import pytest

from tests.rigs.qemu import booted


@pytest.fixture(scope="session")
def guest(rig, tmp_path_factory):
    """A kernel that has netem, booted once."""
    with booted(tmp_path_factory.mktemp("guest")) as running:
        yield running
