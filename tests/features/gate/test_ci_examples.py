"""The CI examples in docs/ci: well formed, right on every exit code, and red without their history."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from ruamel.yaml import YAML

EXAMPLES = Path(__file__).resolve().parents[3] / "docs" / "ci"
RIG = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tailfault-rigs/actionlint/bin")
STAND_IN = """#!/bin/bash
echo "$*" >>"$CALLS"
if [ "$1" = gate ]; then
  mkdir -p "$2" "$4/gated"
  ls "$4" "$4/gated" >"$CALLS.seen"
  touch "$4/gated/$(date +%N).json"
fi
set -- $CODES
shift $(($(wc -l <"$CALLS") - 1))
exit "$1"
"""
"""Takes `tailfault`'s place: each call exits with the next of $CODES."""


def test_actionlint_accepts_the_workflow(rig):
    path = f"{os.environ['PATH']}:{RIG}"
    if not shutil.which("actionlint", path=path) and not os.environ.get("CI"):
        pytest.skip("actionlint is missing; .ci/install-actionlint fetches it")

    linted = subprocess.run(
        ["actionlint", EXAMPLES / "github-actions.yml"], env={"PATH": path}, capture_output=True, text=True
    )

    assert (linted.returncode, linted.stdout) == (0, "")


class Project:
    """A repository on a server, whose CI gives each job a fresh checkout."""

    def __init__(self, folder, example):
        self.folder, self.server = folder, folder / "server"
        written = YAML(typ="safe").load(EXAMPLES / example)
        self.scripts = [
            *(
                step["run"]
                for job in written.get("jobs", {}).values()
                for step in job["steps"]
                if "tailfault-gate.sh" in step.get("run", "")
            ),
            *(job["script"][0] for name, job in written.items() if name.startswith("tailfault-")),
        ]
        (folder / "tailfault").write_text(STAND_IN)
        (folder / "tailfault").chmod(0o755)
        shutil.copytree(EXAMPLES, self.server / "ci")
        for order in ("init", "add .", "-c user.name=a -c user.email=a@localhost commit -m first"):
            self.git(*order.split())

    def git(self, *words):
        return subprocess.check_output(["git", "-C", self.server, *words], text=True, stderr=subprocess.PIPE)

    def kept(self):
        return len(self.git("ls-tree", "-r", "tailfault-history").splitlines())

    def night(self, codes, origin=None, **variables):
        """The last job's exit code, and the calls of all."""
        night = Path(tempfile.mkdtemp(dir=self.folder))
        calls, outputs = night / "calls", night / "outputs"
        calls.touch()
        variables = {"SAVE_TO": "origin", "CODES": codes, "CALLS": calls, **variables}
        variables |= {"GITHUB_OUTPUT": outputs, "GITHUB_STEP_SUMMARY": night / "summary"}
        variables["PATH"] = f"{self.folder}:{os.environ['PATH']}"
        for name, script in zip(("first", "rerun"), self.scripts, strict=True):
            self.git("clone", "--depth=1", self.server.as_uri(), night / name)
            self.git("-C", night / name, "remote", "set-url", "origin", origin or self.server)
            if name == "rerun":
                shutil.copytree(night / "first" / "runs", night / "rerun" / "runs")
            job = subprocess.run(["bash", "-ec", script], cwd=night / name, env=variables)
            if job.returncode or ("GITHUB_OUTPUT" in script and not outputs.exists()):
                break
        self.seen = (night / "calls.seen").read_text().split() if len(codes) > 1 else []
        return job.returncode, calls.read_text().splitlines()


@pytest.fixture(params=["github-actions.yml", "gitlab-ci.yml"])
def project(tmp_path, request):
    return Project(tmp_path, request.param)


@pytest.mark.parametrize("codes", ["0 0", "1 1", "0 2", "4", "0 3 0 0", "0 3 0 1", "3 3 3 3", "0 3 4"])
def test_a_night_reruns_once_keeps_every_ruling_and_ends_as_its_last_command_did(project, codes):
    every_call = [
        call
        for out in ("runs/first", "runs/rerun")
        for call in (f"run nightly.yaml --out {out} --yes", f"gate {out} --history tailfault-history --pin")
    ]
    count = len(codes.split())

    assert project.night(codes, START="yes", PIN="yes") == (int(codes[-1]), every_call[:count])
    assert count < 2 or project.kept() == count // 2


def test_a_history_that_is_gone_or_out_of_reach_is_red(project):
    assert project.night("0 0", START="yes")[0] == project.night("0 0")[0] == 0
    assert project.kept() == 2

    assert project.night("", origin="/nowhere", START="yes") == (128, [])
    project.git("branch", "--force", "tailfault-history", "tailfault-history~2")
    assert project.night("") == (4, [])
    project.git("branch", "-D", "tailfault-history")
    assert project.night("") == (4, [])


def test_a_ruling_that_cannot_be_saved_is_red(project):
    assert project.night("0 0", START="yes", SAVE_TO="/nowhere")[0] == 128


def test_a_pull_request_confirms_with_its_first_run_and_saves_nothing(project):
    project.night("0 0", START="yes")

    assert project.night("0 3 0 1", SAVE_TO="")[0] == 1
    assert "first" in project.seen and project.kept() == 1
