from hypothesis import given, settings
from hypothesis import strategies as st

from tailfault.reports.plots.topology import picture
from tailfault.store.model import LayoutInfo, LinkInfo
from tests.draws import draws
from tests.reports.examples import TWO_SITES

NODES = st.sampled_from("abcdefg")
LINKS = st.lists(st.builds(LinkInfo, near=NODES, far=st.none() | NODES), min_size=1, max_size=10)


def test_traffic_runs_left_to_right_and_parallel_links_part():
    drawn = picture(TWO_SITES, list(TWO_SITES.links), (), upright=False)
    x = {box.name: box.x for box in drawn.boxes}
    assert x["edge"] == x["bulk"] < x["router-a"] < x["router-b"] < x["core"]
    wires = {wire.name: wire for wire in drawn.wires}
    assert abs(wires["wan"].y - wires["protect"].y) > 60
    assert [wire.name for wire in drawn.wires if wire.standby] == ["protect"]


@settings(max_examples=draws(80), derandomize=True, deadline=None)
@given(LINKS, st.none() | NODES, st.booleans())
def test_any_graph_is_drawn_whole_with_no_node_on_another(links, services, upright):
    layout = LayoutInfo(links={str(at): link for at, link in enumerate(links)}, services=services)
    drawn = picture(layout, list(layout.links), ["apart"], upright)
    assert {wire.name for wire in drawn.wires} == set(layout.links)
    assert sum(box.name is None for box in drawn.boxes) == sum(link.far is None for link in links)
    left, top, width, height = drawn.view
    for each in (*drawn.boxes, *drawn.wires):
        assert left < each.x < left + width and top < each.y < top + height
    for at, box in enumerate(drawn.boxes):
        assert all(abs(box.x - other.x) > 120 or abs(box.y - other.y) > 50 for other in drawn.boxes[:at])
