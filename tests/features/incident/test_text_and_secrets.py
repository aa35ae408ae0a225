"""A user's text stays text in what an import writes and prints, and no secret is in either."""

from pathlib import Path

import pytest

from tailfault.scenario.loading import load_scenario
from tests.outputs.echo import careless_server
from tests.outputs.in_process import written
from tests.outputs.inspection import BLINK, SECRET, awkward, faults_in_folder


@pytest.mark.parametrize(("login", "options"), [(f"me:{SECRET}@", ()), ("", ("--token-env", "KEY"))])
def test_a_prometheus_that_refuses(inspected, login, options):
    times = ("--from", "2030-01-01T00:00Z", "--to", "2030-01-01T01:00Z")
    with careless_server() as server:
        source = ("--prometheus", server.url.replace("//", f"//{login}") + "/refuses", "--query", "rtt_ms")
        code, output = inspected("incident", "import", *source, *options, *times, "--out", "incident.yaml")

    assert code == 2 and "401" in output


def test_the_scenario_that_it_writes(inspected):
    rows = (f"{tick / 10},{90 if 200 <= tick < 300 else 10 + tick % 3 / 10}" for tick in range(600))
    series = written("\n".join(["time,rtt_ms", *rows]), awkward("series") + f"{BLINK}\nload: 9x.csv")
    incident = Path("made", awkward("incident") + ".yaml")

    assert inspected("incident", "import", series, "--out", incident)[0] == 0

    assert faults_in_folder(Path("made")) == {}
    assert load_scenario(incident).outline.load == 1
