import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tailfault.errors import BadInput
from tailfault.installation import shipped_folder, shipped_presets
from tailfault.scenario.loading import load_scenario
from tailfault.scenario.plan import make_plan

HEAD = "workloads:\n  api: {kind: http}\n"
FAULT = HEAD + "faults:\n  f: "
HOSTS = "lab:\n  kind: hosts\n  nodes: {gw: {netns: gw}}\n  links: {wan: {node: gw, interface: eth1}}\n"
BOMB = "a: &a0 [x, x, x]\n" + "".join(f"a{n}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(20))


@pytest.fixture(scope="module")
def plan_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("scenario") / "s.yaml"

    def plan(text, seed=1):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return make_plan(load_scenario(path), seed)

    return plan


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("", "s.yaml:1: holds no `key: value` settings"),
        ("version: 2\n" + HEAD, "s.yaml:1: version: this tailfault reads version 1"),
        ("workload:\n  a: {kind: http}\n", ':1: workload: is not a setting here; did you mean "workloads"?'),
        (HEAD + "load: 2\n", ':3: load: "2" needs a unit, such as 2x'),
        (HEAD + "\tload: 2x\n", ":3: this is not valid YAML"),
        (HEAD + "  api: {kind: llm}\n", ':3: "api" is given twice, first on line 2'),
        (HEAD + "name: !!python/object:os.system x\n", ":3: the tag python/object:os.system means nothing"),
        (
            HEAD + "lab: twosite\n",
            ':3: lab: "twosite" is neither a shipped name nor a file; did you mean "two-site"',
        ),
        (HEAD + "schedule: {windw: 1s}\n", 'schedule.windw: is not a setting here; did you mean "window"?'),
        (HEAD + "schedule: {blocks: many}\n", "schedule.blocks: must be a whole number"),
        (HEAD + "schedule: {blocks: 8, duration: 9s}\n", "schedule.duration: blocks and duration both"),
        (
            HEAD + "slos:\n  - {workload: apl, failed: 1%}\n",
            ':4: slos[0].workload: there is no workload "apl"',
        ),
        (HEAD + "slos:\n  - {workload: api, ttft: 1s}\n", "slos[0].ttft: api does not stream"),
        (HEAD + "slos:\n  - {workload: api, deadline_misses: 1%}\n", "api has no deadline"),
        (HEAD + "slos:\n  - {workload: api, latency: {mean: 1s}}\n", '"mean" is not a percentile'),
        (HEAD + "slos:\n  - {workload: api, latncy: 1s}\n", 'did you mean "latency"?'),
        (HEAD + "slos:\n  - {workload: api}\n", ":4: slos[0]: sets no limit"),
        (HEAD + "slos:\n  - {workload: api, failed: 1%, during: x}\n", 'there is no condition "x"'),
        ("workloads:\n  a: {kind: camera, frames: gone}\n", "gone does not exist; paths are relative"),
        (FAULT + "{kind: dely, link: wan}", ':4: faults.f.kind: "dely" is not a kind; did you mean "delay"?'),
        (FAULT + "{kind: delay}", ":4: faults.f: needs `link`"),
        (FAULT + "{kind: delay, link: wna}", 'there is no link "wna"; did you mean "wan"?'),
        (FAULT + "{kind: delay, link: wan, delay: 5msms}", '"5msms" has an unknown unit'),
        (FAULT + "{kind: delay, link: wan, loss: 101%}", "faults.f.loss: 101% is more than 100%"),
        (FAULT + "{kind: delay, link: wan, jitter: 1s}", "faults.f.jitter: is more than the delay"),
        (FAULT + "{kind: delay, link: wan, direction: forwards}", 'did you mean "forward"?'),
        (FAULT + "{kind: queue_bloat, link: wan, rate: 1bps}", "1bit/s is outside what a link can be set to"),
        (FAULT + "{kind: bulk_flood, link: wan, to: 192.0.2.1}", 'there is no node "192.0.2.1"'),
        (FAULT + "{kind: link_flap, link: wan, down: 2s}\nschedule: {window: 1s}", "needs a window of 2s"),
        (FAULT + "{kind: delay, link: wan}\nlab: none", "this lab has no link"),
        (FAULT + "{kind: delay, link: wan}\nschedule: {duration: 3s}", "too short to play each fault once"),
        (FAULT + "{kind: delay, link: wan}\nschedule: {blocks: 19000}", "past the limit"),
        (
            FAULT
            + "{kind: delay, link: wan}\nschedule: {duration: 5s, timeline: [{fault: f, at: 4s, for: 2s}]}",
            "schedule.timeline[0]: ends after the run does",
        ),
        (HOSTS + FAULT + "{kind: bulk_flood, link: wan}", "a flood ends only at a node of the lab"),
        (
            HOSTS.replace("netns", "netsn") + HEAD,
            ":3: lab.nodes.gw.netsn: is not a setting here; did you mean",
        ),
        (HOSTS.replace("node: gw", "node: gx") + HEAD, ':4: lab.links.wan.node: the lab has no node "gx"'),
        (HEAD + "faults:\n  control: {kind: placebo, link: wan}", "the name of the condition with no fault"),
        (FAULT + "{kind: loss, link: wan, scope: {peer: cor}}", 'faults.f.scope: there is no node "cor"'),
        (FAULT + "{kind: loss, link: wan, scope: {address: db}}", 'faults.f.scope.address: "db" is no IP'),
        (FAULT + "{kind: loss, link: wan, scope: {prot: tcp}}", "faults.f.scope.prot: is not a setting"),
        (FAULT + "{kind: bulk_flood, link: wan, scope: {port: 1}}", "takes no scope"),
        (HEAD + "abort_if: {over: 5s}", ":3: abort_if: sets no limit"),
        (FAULT + "{kind: mtu_mismatch, link: wan, mtu: 9000}", "faults.f.mtu: would do nothing"),
        (FAULT + "{kind: bulk_flood, link: wan, congestion_control: cubicc}", 'did you mean "cubic"?'),
        (HEAD + "load:\u00a02x\nseed: 1\n", ":3: this has a no-break space"),
        (BOMB, "past the limit of 50,000 values"),
        ("a: " + "[" * 5000, "limit of 30"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_mistake_is_named_with_its_place(plan_of, text, complaint):
    with pytest.raises(BadInput) as raised:
        plan_of(text)
    assert complaint in str(raised.value)


def test_a_file_from_windows_reads_the_same(plan_of):
    text = FAULT + "{kind: delay, link: wan, delay: 20 MS}  # café\n"
    assert plan_of(text.replace("\n", "\r\n").encode("utf-8-sig")).steps == plan_of(text).steps


def test_presets_and_anchors_can_be_overridden(plan_of):
    plan = plan_of(
        "workloads:\n  chat: {preset: short-chat, rate: 7/s}\n"
        "faults:\n  a: &a {preset: fibre-cut, delay: 3ms}\n  b: {outage: 70ms, <<: *a}\nslos:\n"
    )

    assert plan.workloads["chat"].peak_rps == 7
    assert [(fault.outage, fault.delay) for fault in plan.scenario.faults.values()] == [
        (0.05, 0.003),
        (0.07, 0.003),
    ]


@pytest.mark.parametrize("preset", shipped_presets("faults"))
def test_every_shipped_fault_can_be_planned(plan_of, preset):
    assert plan_of(FAULT + preset).steps


@pytest.mark.parametrize(
    "path", sorted(shipped_folder("labs").glob("two-site/*.yaml")), ids=lambda path: path.stem
)
def test_a_resolved_scenario_gives_the_same_plan(plan_of, path):
    plan = make_plan(load_scenario(path), 5)
    again = plan_of(plan.resolved_yaml(), 5)

    assert plan.warnings() == []
    assert (again.steps, again.workloads, again.objectives) == (plan.steps, plan.workloads, plan.objectives)
    assert again.resolved_yaml() == plan.resolved_yaml()


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=5)
    | st.sampled_from(["1s", "wan"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["kind", "preset", "x"]), inner)
    ),
    max_leaves=4,
)


@given(
    place=st.sampled_from(["lab: ", "slos: ", "schedule: ", "faults: ", "faults:\n  f: ", "  w: ", "seed: "]),
    value=VALUES,
)
def test_nonsense_gives_a_plan_or_a_complaint_with_a_line(plan_of, place, value):
    try:
        assert plan_of(HEAD + place + json.dumps(value)).workloads
    except BadInput as error:
        assert "s.yaml:" in str(error)
