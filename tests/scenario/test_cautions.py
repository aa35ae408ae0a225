import pytest

from tailfault.scenario.plan import make_plan
from tailfault.scenario.scenario import load_scenario


@pytest.mark.parametrize(
    ("kind", "duration_s", "advice"),
    [
        ("delay", 20, "duration to 33s."),
        ("delay", 32, "duration to 33s."),
        ("delay", 33, None),
        ("link_flap", 20, None),
    ],
)
def test_a_timeline_needs_a_fault_free_stretch_as_long_as_its_fault(tmp_path, kind, duration_s, advice):
    path = tmp_path / "s.yaml"
    path.write_text(
        "workloads: {api: {kind: http}}\n"
        f"faults: {{f: {{kind: {kind}, link: wan}}}}\n"
        f"schedule: {{duration: {duration_s}s, timeline: [{{fault: f, at: 2s, for: 15s}}]}}\n"
    )
    warnings = make_plan(load_scenario(path), 1).warnings()
    assert [warning.partition("Lengthen the ")[2] for warning in warnings] == ([advice] if advice else [])
