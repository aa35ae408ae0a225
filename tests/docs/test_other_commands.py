"""The manual's commands of make, Python, pytest, pip and Docker name things that exist."""

import argparse
import os
import re
import runpy
import sys
import tomllib

import pytest

from tailfault import __version__
from tests.docs.commands import CHECKED_PROGRAMS, COMMANDS, OTHER_PROGRAMS, commands_of
from tests.docs.manual import ROOT


class Parsed(BaseException):
    """Ends a benchmark before it measures anything."""


def test_any_other_program_is_a_script_of_ours_or_is_known():
    others = [command for command in COMMANDS if command.program not in CHECKED_PROGRAMS | OTHER_PROGRAMS]

    assert [str(command) for command in others if not os.access(ROOT / command.program, os.X_OK)] == []


@pytest.mark.parametrize("command", commands_of("make"), ids=str)
def test_make_has_the_target_and_the_variables(command):
    makefile = (ROOT / "Makefile").read_text()

    for word in command.arguments:
        name, is_variable, _ = word.partition("=")
        assert f"$({name})" in makefile if is_variable else f"\n{name}:" in makefile


@pytest.mark.parametrize("command", commands_of("python"), ids=str)
def test_a_python_program_exists_and_takes_the_options(command, monkeypatch):
    match command.arguments:
        case ("-m", module, *options) if module.startswith(("benchmarks", "tailfault")):
            place = (ROOT if module.startswith("benchmarks") else ROOT / "harness") / module.replace(".", "/")
            file = place / "__main__.py" if place.is_dir() else place.with_suffix(".py")
        case (script, *options) if script.endswith(".py"):
            file = ROOT / script
            _hide_the_checkout(file.parent, monkeypatch)
        case _:
            assert command.arguments[0].startswith("-")  # Python's own, such as `-m venv`
            return
    if ".parse_args(" not in file.read_text():
        assert [option for option in options if option.startswith("-")] == []
        return

    def parse_and_stop(parser, *given):
        assert parser.parse_known_args(*given)[1] == []
        raise Parsed

    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    monkeypatch.setattr(sys, "argv", [str(file), *options])
    with pytest.raises(Parsed):
        runpy.run_path(str(file), run_name="__main__")


def _hide_the_checkout(folder, monkeypatch):
    """A script can import from its own folder, and not from the one that it is started in."""
    others = [entry for entry in sys.path if entry not in ("", str(ROOT))]
    monkeypatch.setattr(sys, "path", [str(folder), *others])
    for name in [name for name in sys.modules if name.partition(".")[0] in ("benchmarks", "tests")]:
        monkeypatch.delitem(sys.modules, name)


@pytest.mark.parametrize("command", commands_of("pytest"), ids=str)
def test_pytest_has_the_tests_and_the_options(command, pytestconfig):
    known, unknown = pytestconfig._parser.parse_known_and_unknown_args(command.arguments)

    assert unknown == []
    for target in known.file_or_dir:
        path, _, test = target.partition("::")
        assert f"def {test}(" in (ROOT / path).read_text() if test else (ROOT / path).exists()


@pytest.mark.parametrize("command", [*commands_of("pip"), *commands_of("pipx")], ids=str)
def test_pip_is_given_a_project_and_its_extras(command):
    for word in command.arguments:
        assert not word.startswith("tailfault-") or word.startswith(f"tailfault-{__version__}-")
        named = re.match(r"(\.[\w./]*|tailfault)[\w.-]*(?:\[(.+?)\])?", word)
        if named:
            folder = ROOT if named[1] == "tailfault" else ROOT / named[1]
            project = tomllib.loads((folder / "pyproject.toml").read_text())["project"]
            extras = named[2].split(",") if named[2] else []
            assert set(extras) <= set(project.get("optional-dependencies", ()))


def test_docker_is_given_the_image_of_this_version():
    words = [word for command in commands_of("docker") for word in command.arguments]

    assert {word for word in words if word.startswith("tailfault:")} == {f"tailfault:{__version__}"}
