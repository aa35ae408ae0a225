"""The command line in the test's own process, with everything that it prints inspected."""

import json
import sys
from pathlib import Path

import pytest

from tailfault.cli.app import main
from tests.outputs.inspection import SECRET, faults_in_terminal

ENVIRONMENT = {name: SECRET + name.lower() for name in ("KEY", "SITE", "BODY", "SCRAPE", "CANARY")}


@pytest.fixture
def inspected(tmp_path, monkeypatch, capsys):
    """Runs the command line in this process, and checks what it prints. Gives the exit code and that text."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "400")
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)

    def run(*words):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["tailfault", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        output = "".join(capsys.readouterr())
        assert faults_in_terminal(output) == [] and "Traceback" not in output
        return ended.value.code or 0, output

    return run


def written(data, name="scenario.yaml"):
    Path(name).write_text(data if isinstance(data, str) else json.dumps(data, indent=1))
    return name
