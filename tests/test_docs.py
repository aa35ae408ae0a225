"""Every whole scenario in the manual can be planned, and every link in it leads somewhere."""

import re
from pathlib import Path

import pytest

from tailfault.scenario.plan import make_plan
from tailfault.scenario.scenario import load_scenario

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SCENARIOS = {
    f"{page.stem}-{number}": block
    for page in PAGES
    for number, block in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL))
    if re.search("^workloads:", block, re.MULTILINE) and re.search("^faults:", block, re.MULTILINE)
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_a_documented_scenario_can_be_planned(tmp_path, name):
    (tmp_path / "labs").symlink_to(ROOT / "labs")
    (tmp_path / "requests.csv").symlink_to(ROOT / "faults/incidents/bad-maintenance/requests.csv")
    (tmp_path / "path.csv").symlink_to(ROOT / "faults/samples/congestion.csv")
    (tmp_path / "scenario.yaml").write_text(SCENARIOS[name])

    assert make_plan(load_scenario(tmp_path / "scenario.yaml"), 0).steps


@pytest.mark.parametrize("study", sorted(ROOT.glob("labs/studies/*.yaml")), ids=lambda study: study.stem)
def test_a_study_can_be_planned(study):
    assert make_plan(load_scenario(study), 0).steps


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())

    assert [target for target in targets if not (page.parent / target).exists()] == []
