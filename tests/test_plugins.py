"""The manual's example, installed the way that pip would, and run."""

import json
import tomllib
from pathlib import Path

import pytest
from jsonschema import Draft7Validator

from tailfault.inputs.yaml import read_document

EXAMPLE = Path(__file__).resolve().parents[1] / "docs/example_plugin"
ITS_KINDS = tomllib.loads((EXAMPLE / "pyproject.toml").read_text())["project"]["entry-points"]


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(groups):
        metadata = tmp_path / "site/tailfault_orbit-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: tailfault-orbit\nVersion: 1.0\n")
        lines = [
            f"[{group}]\n{name} = {to}\n" for group, points in groups.items() for name, to in points.items()
        ]
        (metadata / "entry_points.txt").write_text("".join(lines))
        monkeypatch.setenv("PYTHONPATH", f"{metadata.parent}:{EXAMPLE}")

    return install


def test_another_package_adds_a_fault_a_workload_and_a_lab(tailfault, install, namespaces):
    install(ITS_KINDS)

    tailfault("run", EXAMPLE / "scenario.yaml", "--out", tailfault.out)

    requests = tailfault.requests
    assert len(requests) == 250
    assert requests.latency_ms[requests.due_s.between(3.3, 3.8)].median() > 100 > requests.latency_ms.median()
    assert tailfault("plan", tailfault.out / "scenario.yaml") == 0


def test_its_kinds_are_in_the_schema_and_a_broken_one_does_no_harm(tailfault, install):
    install(ITS_KINDS | {"tailfault.mitigations": {"broken": "nowhere:X"}})

    assert tailfault("schema") == 0
    Draft7Validator(json.loads(tailfault.output)).validate(read_document(EXAMPLE / "scenario.yaml").data)


@pytest.mark.parametrize(
    ("target", "why"), [("nowhere:X", "cannot be loaded"), ("json:dumps", "must be a subclass")]
)
def test_a_broken_kind_fails_only_the_scenarios_that_name_it(tailfault, install, target, why):
    install({"tailfault.faults": {"broken": target}})
    scenario = "workloads: {a: {kind: http}}\nfaults: {f: {kind: %s, link: wan}}"

    assert tailfault("plan", tailfault.write(scenario % "delay")) == 0
    assert tailfault("plan", tailfault.write(scenario % "broken")) == 4
    assert why in tailfault.output
