"""A user's text stays text in each of a check's outputs."""

from rich.console import Console

from tailfault.features.check.report import print_check, write_check
from tailfault.features.check.results import CheckResult
from tests.outputs.inspection import ESCAPES, awkward, faults_in_folder, faults_in_terminal


def test_a_check_of_the_path(tmp_path):
    text = awkward("text") + ESCAPES
    end = {"node": text, "interface": text, "mtu": 1500}
    mtu = {"direction": "forward", "hops": [text], "problem": text}
    route = {"route": "working", "mtus": [mtu], "timings": [{"load": "idle", "problem": text}]}
    path = dict.fromkeys(("name", "source", "target", "address"), text)
    result = CheckResult(
        **dict.fromkeys(("name", "lab", "fault"), text),
        verdict="fail",
        duration_s=1,
        links=[{"name": text, "near": end, "far": end, "mismatch": False, "narrow": False}],
        paths=[path | {"probes": "udp", "routes": [route], "outage": {"problem": text}}],
        checks=[
            dict.fromkeys(("path", "subject", "budget", "measured", "reason"), text) | {"verdict": "fail"}
        ],
        notes=[text],
    )
    screen = Console(record=True, width=400)

    write_check(tmp_path, result)
    print_check(screen, result)

    output = screen.export_text()
    assert faults_in_folder(tmp_path) == {}
    assert faults_in_terminal(output) == [] and awkward("text") in output
