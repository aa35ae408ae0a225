import json
from xml.etree import ElementTree

import pytest

from tailfault.analysis.model.summary import Summary
from tailfault.errors import EnvironmentFailure
from tailfault.reports import folder
from tailfault.reports.folder import write_reports
from tests.reports import runs
from tests.reports.test_terminal import shown

FILES = {"junit.xml", "latency.hlog", "report.html", "report.md", "summary.json"}
FILES |= {"attribution.csv", "slos.csv", "percentiles.csv"}


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


@pytest.mark.parametrize("shape", runs.SHAPES)
def test_every_shape_of_run_gets_every_report(tmp_path, shape):
    run, analysis = runs.analysed(shape)
    write_reports(tmp_path, run, analysis)
    assert {path.name for path in tmp_path.iterdir()} == FILES
    saved = json.loads((tmp_path / "summary.json").read_bytes(), parse_constant=refuse)
    assert Summary.model_validate(saved).model_dump() == analysis.summary.model_dump()
    junit = ElementTree.parse(tmp_path / "junit.xml").getroot()
    assert (junit.get("failures") == junit.get("errors") == "0") == (analysis.summary.verdict == "pass")
    assert (tmp_path / "report.html").stat().st_size < 2.5e6
    closing_view = shown(analysis)
    assert " ".join(closing_view.split()).startswith(analysis.summary.headline)
    assert "\u2026" not in closing_view


def test_a_missing_folder_is_the_environments_failure(tmp_path):
    with pytest.raises(EnvironmentFailure, match=r"summary\.json: No such file.*tailfault report"):
        write_reports(tmp_path / "gone", *runs.analysed("steady"))


def test_a_write_that_fails_midway_leaves_the_earlier_file(tmp_path, monkeypatch):
    def fill_the_disk(run):
        yield "half\n"
        raise OSError(28, "No space left on device")

    (tmp_path / "latency.hlog").write_text("earlier")
    monkeypatch.setattr(folder, "hlog_lines", fill_the_disk)
    with pytest.raises(EnvironmentFailure, match="No space left"):
        write_reports(tmp_path, *runs.analysed("steady"))
    assert (tmp_path / "latency.hlog").read_text() == "earlier"
    assert {path.name for path in tmp_path.iterdir()} == FILES - {"report.html"}
