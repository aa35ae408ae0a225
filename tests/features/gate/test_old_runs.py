"""The gate on run folders that format 1 saved."""

import shutil

from tests.store.test_formats import KILLED, SEALED, command, reported


def test_a_sealed_run_is_gated_as_it_was_saved(tmp_path):
    shutil.copytree(SEALED, tmp_path / "old")

    gated = command("gate", tmp_path / "old", "--history", tmp_path / "history")

    assert gated.exit_code == 1 and "504 ms" in gated.output


def test_a_killed_run_passes_no_gate(tmp_path):
    reported(KILLED, tmp_path / "new")

    assert command("gate", tmp_path / "new", "--history", tmp_path / "history").exit_code == 3
