import re
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailfault.analysis.analyse import analyse
from tailfault.analysis.model import summary as results
from tailfault.store import model
from tailfault.store.reader import open_run
from tailfault.store.tables import SCHEMAS
from tailfault.store.writer import RunWriter
from tests.analysis.simulate import Fault, Stream, Unary, imported, recorded, simulate, slo, stopped
from tests.draws import draws


@pytest.fixture(scope="module")
def run():
    workloads = {"cameras": Unary(sources=8), "chat": Stream(simulated=False, relayed=True)}
    return simulate(workloads, {"hole": Fault(failing=0.2), "placebo": Fault()}, blocks=10)


@pytest.fixture(scope="module")
def analysis(run):
    return analyse(run)


def test_a_saved_run_gives_the_same_analysis(run, analysis, tmp_path):
    writer = RunWriter(tmp_path, run.manifest, "")
    writer.add_requests(pa.Table.from_pandas(run.requests[::-1]))
    writer.add_gaps(pa.Table.from_pandas(run.gaps))
    writer.add_samples(run.telemetry.itertuples(index=False))
    for delivery in run.deliveries:
        writer.add_delivery(delivery)
    writer.finish(run.ending)
    assert analyse(open_run(tmp_path)) == analysis


def test_simulated_and_relayed_workloads_are_named(analysis):
    assert analysis.summary.headline.endswith("The server behind cameras was simulated.")
    assert any("on chat speak of the relayed path" in warning for warning in analysis.summary.warnings)


def test_series_account_for_every_request(analysis):
    assert [(each.workload, each.metric) for each in analysis.series] == [
        ("cameras", "latency"),
        ("chat", "ttft"),
        ("chat", "max_gap"),
        ("chat", "tpot"),
    ]
    series, cameras = analysis.series[0], analysis.summary.workloads["cameras"]
    assert (sum(series.count), sum(series.failed)) == (cameras.scheduled, cameras.failed)
    assert max(filter(None, series.worst_ms)) == cameras.metrics["latency"].max_ms
    assert cameras.errors == {"503 Service Unavailable": cameras.failed}


def test_a_long_run_has_no_more_bins():
    (series,) = analyse(simulate({"api": Unary(rate=20)}, duration_s=3001)).series
    assert 750 <= len(series.at_s) <= 1500


def test_a_tail_curve_stops_at_its_floor_or_its_failures(analysis):
    tails = {tail.condition: tail for tail in analysis.tails if tail.workload == "cameras"}
    control = dict(zip(tails["control"].percentiles, tails["control"].ms, strict=True))
    measured = analysis.summary.workloads["cameras"].conditions["control"].metrics["latency"]
    assert control[99.9] == measured.percentiles["p99.9"].ms
    assert max(control) < 99.96
    assert tails["hole"].percentiles[-1] <= tails["hole"].censored_from == pytest.approx(80, abs=2)


def test_requests_past_the_first_of_unknown_fate_are_counted_but_not_judged():
    run = recorded([10] * 100, outcome=["ok"] * 60 + ["interrupted"] + ["ok"] * 39)
    summary = analyse(run).summary
    api = summary.workloads["api"]
    assert (api.scheduled, api.ok, api.failed, api.metrics["latency"].count) == (100, 99, 0, 60)
    assert not summary.valid


def test_a_workload_that_sent_nothing_passes_nothing(run):
    manifest = run.manifest.model_copy(update={"objectives": (slo("chat", "failed", None, 0),)})
    silent = replace(run, manifest=manifest, request_columns=run.requests[run.requests.workload != "chat"])
    summary = analyse(replace(silent, gap_columns=run.gaps[:0])).summary
    assert (summary.verdict, summary.slos[0].verdict) == ("inconclusive", "inconclusive")
    assert summary.workloads["chat"].goodput_rps is None


faults = st.builds(
    Fault,
    scale=st.sampled_from([0, 0.5, 1, 100]),
    failing=st.sampled_from([0, 0.1, 1]),
    stall_s=st.sampled_from([0, 3]),
    cuts_streams=st.booleans(),
    lingers_s=st.sampled_from([0, 5]),
    lag_ms=st.sampled_from([0, 900]),
)
workloads = st.builds(
    lambda kind, rate, failing: kind(rate=rate, failing=failing),
    st.sampled_from([Unary, Stream]),
    st.sampled_from([0, 0.05, 1, 15]),
    st.sampled_from([0, 0.05, 1]),
)
schedules = st.sampled_from(
    [{"blocks": 1}, {"blocks": 5}, {"duration_s": 9}, {"duration_s": 20, "timeline": [("fault", 0, 2)]}]
)


@settings(max_examples=draws(120))
@given(workloads, faults, schedules, st.none() | st.floats(0, 9))
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_run_gives_a_sound_summary(workload, fault, schedule, stop_s):
    objectives = [slo("api", "jitter", 50, 100, ()), slo("api", "failed", None, 0.5, ())]
    run = simulate({"api": workload}, {"fault": fault}, objectives=objectives, **schedule)
    run = run if stop_s is None else stopped(run, stop_s)
    analysis = analyse(run)
    summary, api = analysis.summary, analysis.summary.workloads["api"]
    assert (
        results.Analysis.model_validate_json(analysis.model_dump_json()).model_dump() == analysis.model_dump()
    )
    assert (
        api.scheduled
        == api.judged + api.outcomes.get("interrupted", 0)
        == sum(api.outcomes.values())
        == len(run.requests)
    )
    assert summary.verdict != "pass" or (stop_s is None and api.ok)
    said = " ".join([summary.headline, *summary.warnings, *(row.reason for row in summary.attribution)])
    assert not re.search(r"\b(nan|inf|None)\b", said)


def test_an_imported_fault_with_no_request_in_its_windows_makes_the_run_invalid():
    run = imported(
        simulate({"api": Unary(rate=20)}, {"cut": Fault()}, duration_s=30, timeline=[("cut", 20, 22)])
    )
    summary = analyse(run).summary
    assert (summary.valid, summary.attribution[0].packets) == (True, None)
    summary = analyse(replace(run, request_columns=run.requests[~run.requests.due_s.between(20, 22)])).summary
    assert (summary.valid, summary.verdict) == (False, "inconclusive")
    assert summary.headline.startswith("The log holds no request under cut.")


def keys_of(saved):
    """Its own, and those of everything that it holds."""
    schema = saved.model_json_schema(mode="serialization")
    return {key for each in (schema, *schema.get("$defs", {}).values()) for key in each.get("properties", ())}


def test_every_column_and_key_is_documented():
    page = (Path(__file__).parents[2] / "docs/reference/run-folder.md").read_text()
    saved = map(keys_of, (results.Summary, model.Delivery))
    names = set().union(*saved)
    names |= {name for schema in SCHEMAS.values() for name in schema.names}
    assert {name for name in names if f"`{name}`" not in page} == set()
