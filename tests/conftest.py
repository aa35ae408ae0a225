from pathlib import Path

import pytest
from hypothesis import settings

from tests.rigs.command import Tailfault
from tests.rigs.dockerd import dockerd
from tests.rigs.networks import two_site_bench, users_site

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest files go first, so that none is left to run alone at the end."""
    longest = ["test_netem", "test_fidelity", "test_runs", "test_contract", "test_compose", "test_effects"]
    items.sort(key=lambda item: [*longest, item.path.stem].index(item.path.stem))


@pytest.fixture(scope="session")
def shared():
    """The folder of public files with known answers, which lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip("the public test files are not in ../shared")
    return folder


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    """Keeps the tests' journals and ledger apart from the machine's own."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TAILFAULT_JOURNALS", str(tmp_path_factory.mktemp("journals")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture
def tailfault(tmp_path):
    command = Tailfault(tmp_path)
    yield command
    command.close()


@pytest.fixture(scope="module")
def two_site():
    with two_site_bench() as bench:
        yield bench


@pytest.fixture(scope="module")
def site():
    with users_site() as site:
        yield site


@pytest.fixture(scope="module")
def router(site):
    """A bench whose link is one interface of a user's router."""
    with site.bench() as bench:
        yield bench


@pytest.fixture(scope="session")
def docker_engine():
    with dockerd() as engine:
        yield engine


@pytest.fixture(scope="session")
def namespaces():
    """For tests whose command makes a lab of its own."""
    with users_site():
        pass
