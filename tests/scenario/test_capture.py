import pytest
from pydantic import ValidationError

from tailfault.nodes.topology import End, Link, Topology
from tailfault.scenario.telemetry import Telemetry
from tailfault.settings import SettingError

LAB = Topology("lab", ("a", "b", "c"), {"wan": Link("wan", End("a", "eth1"), End("b", "eth2"))}, {}, "c")


def capture(given):
    return Telemetry.model_validate({"capture": given}).capture


@pytest.mark.parametrize(
    ("given", "place"),
    [
        (True, ("c", None)),
        ({"link": "wan"}, ("a", "eth1")),
        ({"link": "wan", "node": "b"}, ("b", "eth2")),
        ({"node": "b", "interface": "lo"}, ("b", "lo")),
    ],
)
def test_where_it_is_made(given, place):
    assert capture(given).place(LAB) == place


def test_false_is_no_capture():
    assert capture(False) is None


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("edge", "must be true, false, or settings"),
        ({"max_size": "1GB"}, "from 10kB to 500MB"),
        ({"link": "wan", "interface": "eth1"}, "not both"),
        ({"link": "wann"}, 'did you mean "wan"'),
        ({"link": "wan", "node": "c"}, "wan has no end on c"),
    ],
)
def test_a_mistake_is_named(given, cause):
    with pytest.raises((ValidationError, SettingError), match=cause):
        capture(given).place(LAB)
