"""What is sent to a node works under Pythons other than ours, with nothing installed."""

import importlib.machinery
import importlib.metadata
import platform
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest

from tailfault.agent.messages import Listen
from tailfault.errors import EnvironmentFailure
from tailfault.nodes import bundle
from tailfault.nodes.agent_client import AgentClient
from tailfault.nodes.node import AGENT
from tailfault.nodes.remote import ExecNode
from tests.rigs.networks import SERVER

SIMULATOR = "tailfault.sim"
LIKE_OURS = bundle.PythonSurvey({}, importlib.machinery.EXTENSION_SUFFIXES[0], platform.libc_ver())
READ_ANNOTATIONS = """
family = [tailfault.wire.messages.Message, tailfault.agent.changes.Change]
for kind in family:
    family += kind.__subclasses__()
for kind in [*family, tailfault.agent.changes.Step, tailfault.agent.changes.Selector]:
    tailfault.wire.codec._converters(kind)
"""
"""The codec evaluates them only when such a message comes, and an old Python can evaluate fewer."""


def find_python(version):
    """On the PATH, or among pyenv's, whose stand-ins on the PATH fail unless selected."""
    candidates = [shutil.which(f"python{version}")]
    if shutil.which("pyenv"):
        root = subprocess.check_output(["pyenv", "root"], text=True).strip()
        candidates[:0] = Path(root).glob(f"versions/{version}.*/bin/python")
    for candidate in filter(None, candidates):
        if subprocess.run([candidate, "-V"], capture_output=True).returncode == 0:
            return str(candidate)
    pytest.skip(f"there is no Python {version} here")


@pytest.mark.parametrize("version", ["ours", "3.9", "3.13"])
def test_the_agent_and_its_helpers_run(site, version):
    python = sys.executable if version == "ours" else find_python(version)
    agent = AgentClient(ExecNode("far", site.prefix("server"), python))

    agent.greet()

    assert agent.child.ask(Listen(SERVER, "0123456789ab")).port > 0
    assert agent.await_healing() == []


@pytest.mark.parametrize(("version", "compiled"), [("ours", True), ("3.9", False)])
def test_every_module_of_the_agent_imports_from_the_bundle_alone(tmp_path, version, compiled):
    python = sys.executable if version == "ours" else find_python(version)
    zipped = tmp_path / "agent.zip"
    zipped.write_bytes(bundle.agent_bundle(compiled))
    with zipfile.ZipFile(zipped) as archive:
        ours = [Path(name) for name in archive.namelist() if name.startswith("tailfault/")]
    modules = [".".join(path.with_suffix("").parts) for path in ours if not path.name.startswith("__")]
    assert "tailfault.agent.serve" in modules

    code = f"import sys; sys.path.insert(0, sys.argv[1]); import {', '.join(modules)}{READ_ANNOTATIONS}"
    subprocess.run([python, "-I", "-S", "-c", code, zipped], check=True)


@pytest.mark.parametrize(
    ("version", "module", "complaint"),
    [
        ("2.7", AGENT, r"is Python 2, and Python 3\.9 or newer is needed"),
        ("3.8", AGENT, r"is Python 3\.8\.\d+, and Python 3\.9 or newer is needed"),
        ("3.9", SIMULATOR, r"Python 3\.11 or newer is needed"),
    ],
)
def test_a_python_that_is_too_old(version, module, complaint):
    with pytest.raises(EnvironmentFailure, match=complaint):
        ExecNode("far", ("env",), find_python(version)).start("it", module)


def test_a_python_that_lacks_the_libraries_and_cannot_load_ours(tmp_path):
    other = find_python("3.12" if sys.version_info[:2] == (3, 13) else "3.13")
    subprocess.run([other, "-m", "venv", "--without-pip", tmp_path], check=True)

    with pytest.raises(
        EnvironmentFailure, match=r"lacks h2.*httptools.* built for cpython.*`pip install 'h2"
    ):
        ExecNode("far", ("env",), str(tmp_path / "bin/python")).start("it", SIMULATOR)


def test_a_library_that_is_too_old_counts_as_lacking():
    versions = {"h2": "4.2.0", "httptools": "0.6.4", "prometheus-client": "0.27.0", "pydantic": "1.10.2"}

    lacking = bundle.lacking(SIMULATOR, replace(LIKE_OURS, versions=versions))

    assert [each.name for each in lacking] == ["pydantic"]


@pytest.mark.parametrize(("installed", "expected"), [(True, ["h2<5", "pydantic"]), (False, ["pydantic"])])
def test_a_node_needs_an_extras_library_only_if_we_have_it(monkeypatch, installed, expected):
    declared = ["pydantic", "h2<5; extra == 'grpc'", "h2<5; extra == 'test'"]
    monkeypatch.setattr(importlib.metadata, "requires", lambda name: declared)
    if not installed:
        monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [])

    assert list(map(str, bundle.requirements(SIMULATOR))) == expected


@pytest.mark.skipif(LIKE_OURS.libc[0] != "glibc", reason="compares versions of glibc")
@pytest.mark.parametrize(
    ("change", "obstacle"),
    [
        ({"extensions": ".cpython-311-s390x-linux-gnu.so"}, "not cpython-311-s390x-linux-gnu"),
        ({"libc": ("", "")}, "another C library"),
        ({"libc": ("glibc", "2.4")}, "they need glibc"),
    ],
)
def test_our_libraries_go_only_where_they_can_load(change, obstacle):
    assert bundle.why_ours_cannot_load(SIMULATOR, LIKE_OURS) is None
    assert obstacle in bundle.why_ours_cannot_load(SIMULATOR, replace(LIKE_OURS, **change))
