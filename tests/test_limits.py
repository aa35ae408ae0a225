"""Input past a size limit is refused at its place. tests/docs/test_tables.py checks the list of limits."""

import gzip
import io
import os
import struct
import subprocess
import sys
import zlib

import pytest
from PIL import Image

from tailfault.errors import BadInput
from tailfault.faults import bulk_flood
from tailfault.inputs import files, series, yaml
from tailfault.scenario import warnings
from tailfault.scenario.loading import load_scenario
from tailfault.scenario.plan import make_plan
from tailfault.workloads import prompt_files
from tailfault.workloads.camera import frames
from tailfault.workloads.pipeline import pipeline
from tailfault.workloads.traces import trace

API = "workloads:\n  a: {kind: http}\n"
FAULT = "faults:\n  f: {kind: delay, link: wan}\n"


def workload(settings):
    return f"workloads:\n  a: {{{settings}}}\n"


def entries(count, entry):
    return "".join(f"  n{number}: {entry}\n" for number in range(count))


@pytest.fixture
def plan(tmp_path):
    def planned(text, **beside):
        for name, content in beside.items():
            (tmp_path / name).write_bytes(content)
        (tmp_path / "s.yaml").write_text(text)
        return make_plan(load_scenario(tmp_path / "s.yaml"), 1)

    return planned


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("#" * 250_001, "s.yaml: its 250kB are over the limit"),
        (API + "b: " + "{b: " * 5000, ":3: this is nested deeper than the limit of 30"),
        ("a: &a {<<: *a}", ":1: with its aliases written out, this is nested deeper"),
        (f"a: [&a {'x' * 20_000}{', *a' * 501}]", ":1: its aliases take the file past the limit"),
        (API + "seed: 0x" + "f" * 5000, ":3: this number is over the limit of 100 digits"),
        (API + f"seed: {2**53}", ":3: seed: must be less than"),
        (API + "name: " + "n" * 81, ":3: name: a name must be 1 to 80"),
        (workload("kind: camera") + "load: 1e308x", ":3: load: is over the limit"),
        (workload("kind: http, ramp: {from: 0, to: 1/s, over: 1e-320s}"), ":2: .*ramp.over: .* too small"),
        (workload("kind: camera, fps: .nan"), ":2: workloads.a.fps: "),
        (workload("kind: http, body: [.inf]"), ":2: workloads.a.body: holds a value that JSON has no form"),
        (API + "workers: 65", ":3: workers: is past the limit of 64"),
        ("workloads:\n" + entries(51, "x"), ":1: workloads: has 51 entries"),
        (API + "faults:\n" + entries(101, "x"), ":3: faults: has 101 entries"),
        (API + "mitigations:\n" + entries(21, "x"), ":3: mitigations: has 21 entries"),
        (API + "builds:\n" + entries(5, "{}"), ":3: builds: has 5 entries"),
        (API + f"pairs: [&p [a, b]{', *p' * 50}]", ":3: pairs: has 51 entries"),
        (API + f"slos: [&s {{workload: a, failed: 1%}}{', *s' * 500}]", ":3: slos: has 501 entries"),
        (API + "schedule: {duration: 169h}", ":3: schedule.duration: is longer than the limit"),
        (API + "schedule: {blocks: 20000, window: 1h}", ":3: schedule: is past the limit of 7 days"),
        (workload("kind: http, rate: 2000000/s"), "s.yaml:2: workloads.a: 2,000,000 requests a second"),
        (
            "workloads:\n" + entries(6, "{kind: http, rate: 300000/s}"),
            ":1: workloads: together they are over",
        ),
        (workload("kind: llm, prompt_tokens: 2000001"), ":2: workloads.a.prompt_tokens: "),
        (
            workload("kind: llm, prompt_tokens: 100000, turns: 999, turn_gap: 0s"),
            ":2: workloads.a: a request of about .* is over the limit of 64MB",
        ),
        (workload("kind: camera, datatype: FP32, shape: [3, 8192, 8192]"), ":2: .*shape: is over the limit"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_scenario_past_a_limit_is_refused_at_its_line(plan, text, complaint):
    with pytest.raises(BadInput, match=complaint):
        plan(text)


def test_a_floods_bursts_are_counted_before_they_are_made(plan, monkeypatch):
    monkeypatch.setattr(bulk_flood, "Timed", lambda *_: pytest.fail("a burst was made"))
    flood = "faults:\n  f: {kind: bulk_flood, link: wan, burst: 20ms}\n"

    with pytest.raises(BadInput, match=r":4: faults\.f: takes the run past the limit of 200,000 changes"):
        plan(API + flood + "schedule: {duration: 3h, timeline: [{fault: f, at: 0s, for: 3h}]}")


def test_parsing_stops_at_the_value_that_is_one_too_many(plan, monkeypatch):
    monkeypatch.setattr(yaml, "MAX_VALUES", 10)
    with pytest.raises(BadInput, match=":10: this takes the file past the limit"):
        plan("a:\n" + "- 1\n" * 20 + "never: [reached")


def test_a_flood_of_mistakes_and_a_long_value_make_a_short_message(plan):
    with pytest.raises(BadInput) as many:
        plan("workloads:\n" + entries(50, "{kind: htp}"))
    with pytest.raises(BadInput, match="write a duration such as 20ms") as long:
        plan(workload("kind: http, timeout: 1" + "x" * 5000))

    assert len(str(many.value).splitlines()) == 10 and len(str(long.value)) < 1000


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        ("kind: http, body_file: big", 64_000_000),
        ("kind: http, trace: big", 2_000_000_000),
        ("kind: llm, prompts: big", 1_000_000_000),
        ("kind: llm, tokenizer: big", 128_000_000),
        ("kind: http, url: 'https://localhost', ca_file: big", 2_000_000),
        ("kind: locustfile, file: big", 10_000_000),
    ],
)
def test_a_file_that_is_too_large_is_refused_unread(plan, tmp_path, settings, size):
    with (tmp_path / "big").open("wb") as sparse:
        sparse.truncate(size + 1)
    with pytest.raises(BadInput, match=r"big.* the limit of"):
        plan(workload(settings))


@pytest.mark.parametrize("settings", ["http, trace", "http, body_file", "llm, prompts", "camera, frames"])
def test_a_pipe_is_refused_without_waiting_for_a_writer(plan, tmp_path, settings):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BadInput, match="pipe: this is a pipe or a device"):
        plan(workload(f"kind: {settings}: pipe"))


@pytest.mark.parametrize("end", [b"\n", b"\r"])
def test_too_many_rows_are_counted_before_any_is_read(plan, monkeypatch, end):
    monkeypatch.setattr(trace, "MAX_ROWS", 100)
    monkeypatch.setattr(series, "MAX_ROWS", 100)
    bomb = gzip.compress(b"at_s,time,loss" + end + (b"no,no,no" + end) * 2000)
    for text in (
        workload("kind: http, trace: gz"),
        API + "faults:\n  f: {kind: replay, link: wan, series: gz}",
    ):
        with pytest.raises(BadInput, match="gz: this file is over the limit of 100 rows"):
            plan(text, gz=bomb)


def test_gzip_is_unpacked_only_up_to_the_limit(plan, monkeypatch):
    monkeypatch.setattr(trace, "MAX_TRACE_BYTES", 5000)
    monkeypatch.setattr(files, "PIECE_BYTES", 1000)
    with pytest.raises(BadInput, match="gz: unpacked, it is over the limit of 5kB"):
        plan(workload("kind: http, trace: gz"), gz=gzip.compress(b"time\n" + b"1\n" * 10_000))


def test_a_burst_that_every_window_would_repeat_counts_as_often(plan):
    text = workload("kind: http, trace: t") + FAULT + "schedule: {blocks: 200, window: 1s}"
    with pytest.raises(BadInput, match=r":2: workloads\.a: .* in one run is over the limit"):
        plan(text, t=b"time\n" + b"0\n" * 20_000 + b"60\n")


@pytest.mark.parametrize("form", [b"%b\n", b'{"prompt": "%b"}\n'])
def test_prompts_past_their_limits(plan, monkeypatch, form):
    monkeypatch.setattr(prompt_files, "MAX_USED_RECORDS", 3)
    monkeypatch.setattr(prompt_files, "MAX_RECORD_BYTES", 100)
    text = workload("kind: llm, prompts: p")

    assert plan(text, p=form % b"hi" * 3).traffic["a"].notes == ()
    assert "first 3 records" in plan(text, p=form % b"hi" * 4).traffic["a"].notes[0]
    with pytest.raises(BadInput, match="p:2: this record is over the limit of 100B"):
        plan(text, p=form % b"hi" + form % (b"o" * 101))


def test_the_end_of_a_long_prompt_file_is_not_read_even_to_finish_a_letter(plan, monkeypatch):
    monkeypatch.setattr(prompt_files, "MAX_USED_BYTES", 100)
    monkeypatch.setattr(prompt_files, "MAX_RECORD_BYTES", 50)
    planned = plan(workload("kind: llm, prompts: p"), p="\u6e2f\u53e3\n".encode() * 100 + b"\0")

    assert "first 14 records" in planned.traffic["a"].notes[0]


def test_a_pipelines_prompts_past_their_limits(plan, monkeypatch):
    monkeypatch.setattr(pipeline, "MAX_PROMPTS", 2)
    text = workload("kind: pipeline, prompts: p, stages: {s: {body: '{{prompt}}'}}")

    assert "only the first 2 prompts" in plan(text, p=b"a\nb\nc\n").traffic["a"].notes[0]
    monkeypatch.setattr(pipeline, "MAX_STAGE_BYTES", 200)
    with pytest.raises(BadInput, match=r":2: workloads\.a/s: its request, held once for each of 2 prompts"):
        plan(text)


def test_frames_past_their_limits(plan, tmp_path, monkeypatch):
    encoded = io.BytesIO()
    Image.new("L", (1, 1)).save(encoded, "PNG")
    png = encoded.getvalue()
    header = b"IHDR" + struct.pack("!II", 8193, 8192) + png[24:29]
    bomb = png[:12] + header + zlib.crc32(header).to_bytes(4) + png[33:]

    with pytest.raises(BadInput, match=r"1\.png: this image has too many pixels"):
        plan(workload("kind: camera, frames: 1.png"), **{"1.png": bomb, "2.png": png})
    monkeypatch.setattr(frames, "MAX_FRAMES", 1)
    with pytest.raises(BadInput, match="2 frames are over the limit of 1"):
        plan(workload("kind: camera, frames: ."))


@pytest.mark.parametrize(
    ("timeout", "workers", "warned"), [("2.1s", 1, True), ("1.9s", 1, False), ("2.1s", 2, False)]
)
def test_plan_warns_where_a_silent_server_would_fill_a_worker(plan, monkeypatch, timeout, workers, warned):
    monkeypatch.setattr(warnings, "MAX_IN_FLIGHT", 100)
    planned = plan(workload(f"kind: http, rate: 50/s, timeout: {timeout}") + f"workers: {workers}")

    assert (
        any("no answer for 2s, it passes the limit of 100" in each for each in planned.warnings()) == warned
    )


def test_planning_a_plain_rate_loads_no_heavy_library(tmp_path):
    (tmp_path / "s.yaml").write_text(API + "  b: {kind: llm}\n" + FAULT)
    code = (
        "import sys, pathlib; from tailfault.scenario import listing, plan, saved_run;"
        "plan.make_plan(saved_run.open_scenario(pathlib.Path('s.yaml')).scenario, 1).warnings();"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).split()

    assert "numpy" in loaded
    assert {"pandas", "pyarrow", "PIL", "av", "scapy", "paramiko", "docker", "pyroute2"}.isdisjoint(loaded)
