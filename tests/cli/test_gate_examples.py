"""The CI examples in docs/ci: well formed, and their scripts act rightly on every exit code."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

EXAMPLES = Path(__file__).resolve().parents[2] / "docs" / "ci"
RIG = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "tailfault-rigs/actionlint/bin")
STAND_IN = """
tailfault() { echo "$*" >>calls; set -- $CODES; shift $(($(wc -l <calls) - 1)); return "$1"; }
"""


def test_actionlint_accepts_the_workflow():
    path = f"{os.environ['PATH']}:{RIG}"
    if not shutil.which("actionlint", path=path) and not os.environ.get("CI"):
        pytest.skip("actionlint is missing; .ci/install-actionlint fetches it")

    linted = subprocess.run(
        ["actionlint", EXAMPLES / "github-actions.yml"], env={"PATH": path}, capture_output=True, text=True
    )

    assert (linted.returncode, linted.stdout) == (0, "")


def script_of(example):
    written = YAML(typ="safe").load(EXAMPLES / example)
    if "jobs" not in written:
        return written["tailfault"]["script"][0]
    return next(step["run"] for step in written["jobs"]["gate"]["steps"] if "gate" in step.get("run", ""))


@pytest.mark.parametrize("example", ["github-actions.yml", "gitlab-ci.yml"])
@pytest.mark.parametrize("codes", ["0 0", "1 1", "0 2", "4", "2", "0 3 0 0", "0 3 0 1", "3 3 3 3", "0 3 4"])
def test_a_job_reruns_once_and_ends_as_its_last_command_did(tmp_path, example, codes):
    environment = {"PATH": os.environ["PATH"], "CODES": codes, "PIN": "yes"}

    job = subprocess.run(["bash", "-ec", STAND_IN + script_of(example)], cwd=tmp_path, env=environment)

    every_call = [
        call
        for out in ("runs/first", "runs/rerun")
        for call in (f"run nightly.yaml --out {out} --yes", f"gate {out} --history tailfault-history --pin")
    ]
    assert (tmp_path / "calls").read_text().splitlines() == every_call[: len(codes.split())]
    assert job.returncode == int(codes[-1])
