"""What a run pays for a lab before its first request."""

import subprocess
import sys

import pytest

from tailfault.labs import namespaces as labs

LAB = labs.NamespacesLab.model_validate(
    {"nodes": ["a", "b"], "links": {"ab": {"from": "a", "to": "b"}}, "generators": "a", "services": "b"}
)
HEAVY = {"paramiko", "docker", "prometheus_client", "pyroute2", "cryptography"}
USED_BY_EVERY_RUN = ("labs.kinds", "labs.services", "experiments.run", "scraping.series")


def test_no_library_is_loaded_for_a_kind_of_lab_or_telemetry_that_is_not_in_use():
    modules = ", ".join(f"tailfault.{name}" for name in USED_BY_EVERY_RUN)

    loaded = subprocess.check_output([sys.executable, "-c", f"import sys, {modules}; print(*sys.modules)"])

    assert HEAVY.isdisjoint(loaded.decode().split())


@pytest.fixture
def holders(namespaces, monkeypatch):
    started, start = [], labs._start_holder

    def recorded():
        started.append(start())
        return started[-1]

    monkeypatch.setattr(labs, "_start_holder", recorded)
    return started


def test_a_lab_that_was_warmed_up_opens_in_the_process_that_is_waiting(holders):
    with LAB.warming_up(), LAB.open() as lab:
        assert set(lab.nodes) == {"a", "b"}

    assert [holder.process.poll() for holder in holders] == [0]


def test_a_lab_that_is_warmed_up_and_never_opened_leaves_no_process(holders):
    with LAB.warming_up():
        pass

    assert [holder.process.poll() is not None for holder in holders] == [True]
