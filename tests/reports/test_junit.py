from xml.etree import ElementTree

import pytest

from tailfault.reports.run_report import report_junit
from tailfault.store.model import Ending
from tests.reports import examples, runs


def suite_of(analysis):
    return ElementTree.fromstring(report_junit(analysis.summary)).find("testsuite")


def problems(suite):
    return {
        case.get("name"): [child.tag for child in case if child.tag != "system-out"]
        for case in suite.iter("testcase")
    }


def test_each_slo_is_a_case_and_attribution_is_information():
    suite = suite_of(examples.every_verdict())
    assert problems(suite) == {
        "the run is valid": [],
        "p99.5 latency <= 50 ms during slow": ["failure"],
        "p99.5 latency <= 50 ms during hole": ["failure"],
        "p99.5 latency <= 50 ms during idle": ["error"],
        "p99.5 latency <= 50 ms during control": [],
    }
    assert [suite.get(each) for each in ("tests", "failures", "errors")] == ["5", "2", "1"]
    assert "50.004 ms" in suite.find("testcase/failure").get("message")
    assert suite.find("properties/property[@name='attribution.cameras.hole']").get("value") == "blamed"
    assert "slow on cameras: blamed" in suite.find("system-out").text


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"verdict": "pass"}, []),
        ({"verdict": "fail"}, ["failure"]),
        ({"verdict": "inconclusive"}, ["error"]),
        ({"verdict": "pass", "valid": False}, ["error"]),
        ({"verdict": "pass", "ending": Ending(how="completed", leftovers=("a qdisc on eth1",))}, ["error"]),
    ],
)
def test_a_bad_run_without_slos_is_never_green(changes, expected):
    suite = suite_of(examples.with_summary(examples.every_verdict(), slos=(), **changes))
    assert problems(suite) == {"the run is valid": expected}


def test_any_name_gives_valid_xml_and_stays_text():
    suite = suite_of(examples.hostile())
    assert suite.find(".//script") is None
    assert suite.get("name").startswith("<script>window.hacked=1</script>")
    assert "\\x1b[31m\\x00" in suite.find("system-out").text


def test_an_aborted_run_is_an_error_that_names_its_limit():
    _, analysis = runs.analysed("aborted")
    suite = suite_of(analysis)
    assert runs.ABORTED.reason in suite.find("testcase[@name='the run is valid']/error").get("message")
    assert suite.find("properties/property[@name='ending']").get("value") == "aborted"
