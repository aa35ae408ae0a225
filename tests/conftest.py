import inspect
from pathlib import Path

import pytest
from hypothesis import settings

from tests.outputs.in_process import inspected  # noqa: F401 (a fixture)
from tests.rigs.command import Tailfault
from tests.rigs.dockerd import dockerd
from tests.rigs.networks import two_site_bench, users_site
from tests.rigs.steal import measure_again_if_robbed
from tests.rigs.wheel import install_wheel
from tests.thorough import is_thorough

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


# Files of one group share a rig, and so a worker. The longest go first, so that none ends the run alone.
GROUPS = {
    "test_fidelity": "guest",
    "test_netem": "guest",
    "test_contract": "docker",
    "test_compose": "docker",
    "test_container": "docker",
    "test_containerlab": "docker",
    "test_soak": "docker",
    "test_runs": "runs",
    "test_install": "runs",
    "test_effects": "effects",
    "test_healing": "healing",
}


def pytest_addoption(parser):
    parser.addoption("--brief", action="store_true", help="Leave out the tests that tests/thorough.py lists.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if config.getoption("brief"):
        config.hook.pytest_deselected(items=[item for item in items if is_thorough(item)])
        items[:] = [item for item in items if not is_thorough(item)]
    for item in items:
        item.add_marker(pytest.mark.xdist_group(GROUPS.get(item.path.stem, item.path.stem)))
    items.sort(key=lambda item: [*GROUPS, item.path.stem].index(item.path.stem))


def pytest_pyfunc_call(pyfuncitem):
    """The tests of faults' effects time real packets, and leave their bench as they found it."""
    if pyfuncitem.path.stem not in ("test_effects", "test_more_effects"):
        return None
    names = inspect.signature(pyfuncitem.obj).parameters
    measure_again_if_robbed(lambda: pyfuncitem.obj(**{name: pyfuncitem.funcargs[name] for name in names}))
    return True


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
def tailfault(tmp_path, tmp_path_factory, monkeypatch):
    """With a ledger of its own, so that `recover` does not follow up other tests' killed runs."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    command = Tailfault(tmp_path)
    yield command
    command.close()


@pytest.fixture(scope="session")
def installed_wheel(tmp_path_factory):
    return install_wheel(tmp_path_factory.mktemp("wheel"))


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
