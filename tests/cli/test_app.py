"""The command itself: how little it loads, and what a shell completes."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# What Typer itself loads is not ours to cut.
_LOADED_FOR_HELP = """
import contextlib, sys, typer
before = set(sys.modules)
from tailfault.cli.app import app
with contextlib.suppress(SystemExit):
    app(["--help"])
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
print(*loaded - sys.stdlib_module_names, file=sys.stderr)
"""
_PRESS_TAB = """
eval "$(_TAILFAULT_COMPLETE=source_bash tailfault)"
COMP_WORDS=(tailfault "$@") COMP_CWORD=$#
_tailfault_completion tailfault
echo "${COMPREPLY[@]}"
complete -p tailfault
"""


def test_help_loads_no_library_but_typer():
    ran = subprocess.run([sys.executable, "-c", _LOADED_FOR_HELP], capture_output=True, text=True, check=True)

    assert "Commands:" in ran.stdout
    assert set(ran.stderr.split()) - {"typer", "click"} == {"tailfault"}


@pytest.mark.parametrize(("typed", "offered"), [("reco", "recover"), ("run --se", "--seed"), ("run x", "")])
def test_bash_completes_commands_and_options_and_leaves_files_to_the_shell(monkeypatch, typed, offered):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)

    words, registered = subprocess.check_output(
        ["bash", "-c", _PRESS_TAB, "bash", *typed.split()], text=True
    ).splitlines()

    assert words == offered
    assert "-o default" in registered
