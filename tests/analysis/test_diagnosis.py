"""The diagnosis on made-up evidence: it names what is shown, and no more when evidence is taken away."""

import math
from dataclasses import fields, replace
from typing import get_args

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tailfault.analysis.analyse import analyse
from tailfault.analysis.diagnosis import tails
from tailfault.analysis.diagnosis.account import account_for
from tailfault.analysis.diagnosis.clues import clues
from tailfault.analysis.diagnosis.diagnose import diagnose
from tailfault.analysis.diagnosis.sentences import explain, gist
from tailfault.analysis.diagnosis.symptoms import (
    UNKNOWN,
    Difference,
    FailureKind,
    ReportedHarm,
    Symptoms,
    Wait,
)
from tailfault.analysis.diagnosis.telemetry import SERIES
from tailfault.analysis.measure.conditions import PlayedSchedule, span_of
from tailfault.analysis.measure.workload import MeasuredWorkload
from tailfault.analysis.stats.arrays import within
from tailfault.store.model import FaultInfo, LayoutInfo
from tailfault.wording import duration, percent
from tests.analysis.simulate import Fault, Stream, Unary, recorded, slo
from tests.analysis.symptomatic import (
    BLOAT,
    CORE_TIMERS,
    FAR,
    FLAP,
    HOLE,
    PORT,
    SERVER_RTT,
    SERVERS_END,
    SLOW_SERVER,
    SOCKET,
    SPARE_PORT,
    TIMERS,
    UNACKED,
    UNANSWERED,
    UNREAD,
    Cause,
    behind_a_proxy,
    symptomatic,
)
from tests.draws import draws

FIVE = {"bloat": BLOAT, "flap": FLAP, "hole": HOLE, "far": FAR, "server": SLOW_SERVER}
TRUTH = {
    "bloat": "queueing",
    "flap": "path_down",
    "hole": "black_hole",
    "far": "longer_path",
    "server": "server_backlog",
}


def diagnosed(run):
    return {each.fault: each for each in analyse(run).summary.diagnoses}


def mechanisms(diagnoses):
    return {fault: each.mechanism for fault, each in diagnoses.items()}


def only(cause, workload=None, **how):
    return diagnosed(symptomatic({"it": cause}, workload, **how))["it"]


@pytest.fixture(scope="module")
def run():
    return symptomatic(FIVE | {"placebo": Cause(Fault())}, objectives=[slo("api", "latency", 99, 150)])


@pytest.fixture(scope="module")
def summary(run):
    return analyse(run).summary


def test_each_blamed_fault_gets_its_mechanism_and_place_in_the_order_of_the_attribution(summary):
    assert [each.fault for each in summary.diagnoses] == [row.fault for row in summary.attribution[:5]]
    assert {each.fault: (each.mechanism, each.also, each.where) for each in summary.diagnoses} == {
        "bloat": ("queueing", (), PORT),
        "flap": ("path_down", (), PORT),
        "hole": ("black_hole", (), "router-a"),
        "far": ("longer_path", (), SPARE_PORT),
        "server": ("server_backlog", (), None),
    }


def test_it_gives_the_numbers_and_what_did_not_move(summary):
    bloat = next(each for each in summary.diagnoses if each.fault == "bloat")
    found = {clue.what: clue for clue in bloat.clues}

    assert bloat.added_ms == pytest.approx(200, abs=10)
    assert f"in the queue at {PORT}" in bloat.explanation
    assert "The server's own time and retransmits barely moved." in bloat.explanation
    assert found["wait in the queue"].fault == pytest.approx(190, rel=0.1)
    assert found["wait in the queue"].supports == "queueing"
    assert (found["the server's own time"].moved, found["the server's own time"].supports) == (False, None)
    assert "fq_codel" in bloat.remedy


def test_misses_are_shared_among_the_faults_that_caused_them(run, summary):
    late = run.requests[(run.requests.latency_ms > 150) & (run.requests.due_s >= 1)]
    holes = [window for window in run.manifest.windows if window.condition == "hole"]
    in_holes = sum(late.due_s.between(window.start_s, window.end_s).sum() for window in holes)
    found = {each.fault: each for each in summary.diagnoses}

    assert (found["hole"].missed_slo, found["hole"].share_of_misses) == (in_holes, in_holes / len(late))
    assert (found["far"].missed_slo, found["far"].share_of_misses) == (0, 0)
    assert (only(FAR).missed_slo, only(FAR).share_of_misses) == (None, None)


def test_names_kinds_descriptions_and_packet_counts_change_nothing(run, summary):
    alias = dict(zip(FIVE, [*FIVE][1:] + [*FIVE][:1], strict=True)) | {
        "placebo": "placebo",
        "control": "control",
    }
    lie = FaultInfo(kind="mtu_mismatch", link="elsewhere", description="A black hole", injected_ms=1)
    windows = [
        each.model_copy(
            update={"condition": alias[each.condition], "faults": tuple(map(alias.get, each.faults))}
        )
        for each in run.manifest.windows
    ]
    deliveries = [
        each.model_copy(update={"fault": alias[each.fault], "packets": {"api": 1}}) for each in run.deliveries
    ]
    faults = run.manifest.faults | dict.fromkeys(FIVE, lie)
    manifest = run.manifest.model_copy(update={"faults": faults, "windows": tuple(windows)})

    disguised = diagnosed(replace(run, manifest=manifest, deliveries=tuple(deliveries)))

    assert disguised == {
        alias[each.fault]: each.model_copy(update={"fault": alias[each.fault]}) for each in summary.diagnoses
    }


def test_with_no_evidence_everything_is_unexplained_and_it_says_what_would_settle_it():
    summary = analyse(symptomatic(FIVE, without=(*SOCKET, "server_ms", "telemetry"))).summary

    assert [each.mechanism for each in summary.diagnoses] == ["unexplained"] * 5
    assert all(
        "What could settle it: each request's TCP figures" in each.explanation for each in summary.diagnoses
    )
    assert summary.slowest == ()


def test_with_no_agents_a_queue_may_be_a_longer_path_and_a_silent_server_is_not_blamed():
    found = diagnosed(symptomatic(FIVE, without=("telemetry", "server_ms")))

    assert mechanisms(found) == TRUTH | {
        "bloat": "longer_path",
        "flap": "retransmit_timeouts",
        "server": "unexplained",
    }
    assert "No queue was watched, and a standing one would look the same" in found["bloat"].explanation
    assert "small packets passed" in found["hole"].explanation
    assert "an agent on the server's node" in found["server"].explanation


def test_with_only_agents_it_names_what_they_saw():
    found = diagnosed(symptomatic(FIVE, without=(*SOCKET, "server_ms")))

    assert mechanisms(found) == TRUTH | {"far": "unexplained"}


def test_a_kernel_that_counts_no_timeouts_still_shows_them():
    assert only(FLAP, without=("retransmit_timeouts", "telemetry")).mechanism == "retransmit_timeouts"


def test_a_silent_slow_server_is_told_from_the_network_but_not_from_the_relays_far_side():
    found = only(SLOW_SERVER, Unary(rate=100, relayed=True), without=("server_ms",))

    assert (found.mechanism, found.also) == ("server_backlog", ())
    assert "beyond the relay" in found.explanation and found.where is None


@pytest.mark.parametrize(
    ("handshake", "mechanism"),
    [({}, "unexplained"), ({"connect_ms": 32}, "longer_path"), ({"connect_ms": 1}, "unexplained")],
)
def test_a_rise_that_a_held_acknowledgement_could_make_is_settled_only_by_a_handshake(handshake, mechanism):
    cause = Cause(Fault(add_ms=30), phase="server_ms", columns={"rtt_ms": 32} | handshake)

    assert only(cause, without=("server_ms", *SERVERS_END)).mechanism == mechanism


@pytest.mark.parametrize(("unanswered_ms", "mechanism"), [(25, "longer_path"), (70, "server_backlog")])
def test_the_servers_node_tells_40_ms_of_reverse_delay_from_a_slower_server(unanswered_ms, mechanism):
    cause = Cause(Fault(add_ms=40), "wait_ms", {"rtt_ms": 42}, {UNANSWERED: unanswered_ms})

    assert only(cause, without=("server_ms",)).mechanism == mechanism


@pytest.mark.parametrize(
    ("bytes_sent", "without", "mechanism"),
    [(200, (), "server_backlog"), (200, SERVERS_END, "unexplained"), (50_000, (), "unexplained")],
)
def test_a_short_wait_before_the_server_starts_its_clock_is_no_longer_path(bytes_sent, without, mechanism):
    cause = Cause(Fault(add_ms=30), columns={"rtt_ms": 32, "bytes_sent": bytes_sent}, series={UNANSWERED: 60})

    assert only(cause, without=without).mechanism == mechanism


def test_a_sudden_delay_that_sets_off_timers_is_no_outage():
    cause = Cause(Fault(add_ms=500), "wait_ms", {"bytes_sent": 200}, CORE_TIMERS)
    run = symptomatic({"it": cause}, Unary(rate=100, service_ms=0.1), without=("server_ms", *SERVERS_END))
    for window in (each for each in run.manifest.windows if each.faults):
        early = run.requests.due_s.between(window.start_s, window.start_s + 0.3)
        run.requests.loc[early, ["retransmits", "retransmit_timeouts"]] = 1
        run.requests["latency_ms"] = run.requests.latency_ms - 5 * early

    assert analyse(run).summary.diagnoses[0].mechanism == "unexplained"


def test_no_round_trip_is_quoted_as_longer_than_the_request_that_made_it():
    summary = analyse(symptomatic({"it": Cause(Fault(add_ms=280), columns={"rtt_ms": 402})})).summary

    (trip,) = (clue for clue in summary.diagnoses[0].clues if clue.what == "round trip")
    assert 280 < trip.fault <= summary.attribution[0].fault_ms < 402


def test_lost_answers_show_in_the_servers_counters_and_a_floods_resends_are_not_ours():
    def resending(node):
        counters = {(node, "tcp_retransmits"): 50, (node, "tcp_timeouts"): 40}
        return only(Cause(Fault(add_ms=250), phase="wait_ms", series=counters), without=SERVERS_END)

    assert resending("core").mechanism == "retransmit_timeouts"
    assert "retransmit timeouts on core rose from none" in resending("core").explanation
    assert resending("bulk").mechanism == "unexplained"


def test_a_queue_that_left_the_round_trip_alone_is_not_on_the_path():
    assert only(
        replace(SLOW_SERVER, columns={}, series=BLOAT.series | SLOW_SERVER.series), without=("server_ms",)
    ).mechanism == ("server_backlog")


@pytest.mark.parametrize("without", [(), ("rtt_ms",)])
def test_uploads_show_a_longer_path_that_the_smoothed_round_trip_has_not_caught_up_with(without):
    run = symptomatic({"it": Cause(Fault(add_ms=30), columns={"rtt_ms": 3})}, without=without)
    needlessly_resent = (run.requests.upload_ms > 30) & (run.requests.latency_ms > 45)
    run.requests.loc[needlessly_resent, "retransmits"] = 1

    found = diagnosed(run)["it"]

    assert (found.mechanism, found.also) == ("longer_path", ())


def test_a_lesser_mechanism_is_named_too():
    both = Cause(Fault(add_ms=400), columns=FLAP.columns | {"rtt_ms": 100}, series={(PORT, "queue_ms"): 100})

    found = only(both)

    assert (found.mechanism, found.also) == ("retransmit_timeouts", ("queueing",))
    assert found.parts_ms["queueing"] == pytest.approx(100, rel=0.25)


@pytest.mark.parametrize(
    ("ending", "mechanism"),
    [
        (("http_error", 429, "HTTP 429"), "server_refused"),
        (("http_error", 503, "gRPC UNAVAILABLE"), "server_refused"),
        (("connect_error", math.nan, "Connection refused"), "server_refused"),
        (("http_error", 500, "HTTP 500"), "server_failed"),
        (("bad_response", 200, "the answer is an error: out of memory"), "server_failed"),
        (("connection_lost", math.nan, "Connection reset by peer"), "connections_cut"),
        (("connect_error", math.nan, "No route to host"), "path_down"),
        (("http_error", 502, "HTTP 502"), "unexplained"),
        (("http_error", 503, "HTTP 503: upstream connect error"), "unexplained"),
        (("bad_response", math.nan, "a locustfile's own exception"), "unexplained"),
    ],
)
@pytest.mark.parametrize("share", [0.3, 1])
def test_quick_failures_are_named_by_how_they_ended_and_are_never_a_backlog(ending, mechanism, share):
    run = symptomatic({"it": Cause(Fault(failing=share))})
    run.requests.loc[run.requests.outcome == "http_error", ["outcome", "status", "error"]] = ending

    found = diagnosed(run)["it"]

    assert (found.mechanism, found.also) == (mechanism, ())


def test_a_proxy_that_gave_up_waiting_does_not_say_that_its_server_was_slow():
    run = symptomatic({"it": Cause(Fault(add_ms=2000), "wait_ms", series={UNANSWERED: 1000})})
    run.requests.loc[run.requests.outcome == "timeout", ["outcome", "status"]] = "http_error", 504

    unnamed = replace(run, manifest=run.manifest.model_copy(update={"layout": LayoutInfo(generators="edge")}))

    assert [diagnosed(each)["it"].mechanism for each in (unnamed, behind_a_proxy(run, {}))] == [
        "unexplained"
    ] * 2


def test_a_503_while_a_link_is_down_may_be_a_proxys_and_is_no_refusal():
    run = symptomatic({"it": Cause(Fault(failing=0.3), series={(PORT, "link_up"): 0.5})})
    run.requests.loc[run.requests.outcome == "http_error", "status"] = 503

    found = diagnosed(run)["it"]

    assert found.mechanism == "path_down"
    assert f"The link at {PORT} was down for about 4" in found.explanation


def test_the_failed_share_is_the_attributions_even_where_requests_are_sampled(monkeypatch):
    monkeypatch.setattr(tails, "_MOST_SAMPLED", 50)
    summary = analyse(symptomatic({"it": Cause(Fault(failing=0.1))})).summary

    share = percent(summary.attribution[0].fault_failed_share)
    assert f"{share} of requests failed" in summary.diagnoses[0].explanation


@pytest.mark.parametrize("schedule", [{}, {"duration_s": 40, "timeline": [("it", 15, 25)]}])
def test_one_burst_of_429s_has_one_failed_share_in_the_table_the_slo_and_the_diagnosis(schedule):
    burst = Cause(Fault(failing=0.9, on_s=0.4 if not schedule else 4))
    run = symptomatic({"it": burst}, CHAT, objectives=[slo("api", "failed", None, 0.01, ("it",))], **schedule)
    run.requests.loc[run.requests.outcome == "http_error", "status"] = 429

    summary = analyse(run).summary

    share, (found,) = summary.attribution[0].fault_failed_share, summary.diagnoses
    assert 0.1 < share < 0.6 and [each.value for each in summary.slos if each.condition == "it"] == [share]
    assert found.mechanism == "server_refused"
    assert found.explanation.startswith(f"{percent(share)} of requests failed: they were turned away")
    assert [clue.fault for clue in found.clues if clue.supports] == [pytest.approx(share)]


@pytest.mark.parametrize(("share", "mechanism"), [(1, "server_backlog"), (0.2, "unexplained")])
def test_a_slow_server_whose_calls_share_a_connection_is_not_taken_for_the_network(share, mechanism):
    cause = Cause(Fault(add_ms=150, share=share), "wait_ms")

    assert only(cause, without=("upload_ms", "server_ms")).mechanism == mechanism


@pytest.mark.parametrize(
    ("resent", "series", "without", "mechanisms"),
    [
        (1, {UNREAD: 100_000}, (), {"server_backlog"}),
        (1, {UNREAD: 100_000}, SERVERS_END, set()),
        (0, {}, (), {"longer_path"}),
    ],
    ids=["unread", "unwatched", "read as they came"],
)
def test_large_uploads_that_wait_for_the_server_to_read_them_are_not_the_networks(
    resent, series, without, mechanisms
):
    columns = {"rtt_ms": 32, "bytes_sent": 600_000, "retransmits": resent}

    assert {
        *only(Cause(Fault(add_ms=120), columns=columns, series=series), without=without).parts_ms
    } == mechanisms


def test_packets_that_were_too_big_and_set_off_no_timer_met_no_black_hole():
    told = replace(FAR, columns=FAR.columns | {"retransmits": 1}, series={("router-a", "too_big"): 900})

    assert "black_hole" not in only(replace(told, fault=Fault(add_ms=600))).parts_ms


def lossy_and_far(**how):
    """All requests take 60 ms more, and one in twelve waits for a loss probe, which is no timeout."""
    resends = {("edge", "tcp_retransmits"): 8}
    run = symptomatic({"it": Cause(Fault(add_ms=60), columns={"rtt_ms": 62}, series=resends)}, **how)
    lost = (run.requests.latency_ms > 60) & (run.requests.index % 12 == 0)
    for column, more in {"latency_ms": 240, "upload_ms": 240, "retransmits": 1}.items():
        run.requests[column] += more * lost
    return diagnosed(run)["it"]


def test_a_loss_probes_wait_is_not_taken_for_more_trips_along_a_longer_path():
    found = lossy_and_far()

    assert (found.mechanism, found.also) == ("retransmit_timeouts", ("longer_path",))
    assert found.parts_ms["longer_path"] == pytest.approx(60, abs=5)


def test_a_nodes_resends_do_not_claim_a_delay_that_every_request_shared():
    found = lossy_and_far(without=(*SOCKET, "server_ms"))

    assert found.added_ms - found.parts_ms["retransmit_timeouts"] == pytest.approx(60, abs=10)


@pytest.mark.parametrize(("cause", "mechanism"), [(BLOAT, "queueing"), (FLAP, "path_down")])
def test_a_server_that_times_the_upload_too_is_not_blamed_for_the_network(cause, mechanism):
    found = only(replace(cause, columns=cause.columns | {"server_ms": cause.fault.add_ms}))

    assert (found.mechanism, found.also) == (mechanism, ())
    assert "includes waiting for the upload" in found.explanation


def hidden_by_held_acks(connect_ms, upload_ms=2.0):
    """As a pipeline records 30 ms more: no round trip, the same uploads, and connections that are kept."""
    cause = Cause(Fault(add_ms=30), phase="wait_ms")
    run = symptomatic({"it": cause}, without=("rtt_ms", "server_ms", "connect_ms", *SERVERS_END))
    run.requests["upload_ms"] = upload_ms
    run.requests.loc[:2, "connect_ms"] = 1.0
    for window in run.manifest.windows:
        if window.faults:
            run.requests.loc[run.requests.due_s.searchsorted(window.start_s), "connect_ms"] = connect_ms
    return diagnosed(run)["it"]


def test_a_short_delay_that_uploads_hide_is_shown_by_the_new_connections():
    found = hidden_by_held_acks(connect_ms=31)

    assert found.mechanism == "longer_path"
    assert "the time to open a connection rose from 1 ms to 31 ms" in found.explanation
    assert "Over TLS a busy server slows handshakes too" in found.explanation


@pytest.mark.parametrize(("connect_ms", "upload_ms"), [(math.nan, 2.0), (1, 2.0), (31, 15.0)])
def test_handshakes_that_are_absent_or_prompt_or_only_to_a_far_stage_show_no_longer_path(
    connect_ms, upload_ms
):
    assert "longer_path" not in hidden_by_held_acks(connect_ms, upload_ms).parts_ms


def test_a_time_that_fell_far_is_not_said_to_have_barely_moved():
    seen = Symptoms("latency", Difference(50, 250), server=Difference(40, 1))

    assert "barely moved" not in explain(seen, account_for(seen))


CHAT = Stream(rate=4, length_s=3, longest_s=15)
LONG_WINDOWS = {"window_s": 3.0, "washout_s": 1.0, "warmup_s": 5.0}


@pytest.mark.parametrize(
    ("series", "without", "mechanism"),
    [
        (CORE_TIMERS | {UNACKED: 400}, (), "path_down"),
        ({UNACKED: 400}, (), "pauses"),
        ({SERVER_RTT: 350, UNACKED: 400}, (), "longer_path"),
        ({}, (), "server_backlog"),
        (CORE_TIMERS, (), "server_backlog"),
        ({}, SERVERS_END, "unexplained"),
    ],
    ids=["outage", "pause", "delay", "server", "another connection's losses", "unwatched"],
)
def test_the_servers_node_says_who_stalled_long_streams(series, without, mechanism):
    stall = Cause(Fault(stall_s=0.4), series=series)

    assert only(stall, CHAT, without=without, **LONG_WINDOWS).mechanism == mechanism


@pytest.mark.parametrize(
    ("series", "without", "mechanism"),
    [
        ({}, (), "server_backlog"),
        ({(PORT, "queue_ms"): 300, SERVER_RTT: 300}, (), "queueing"),
        ({}, SERVERS_END, "unexplained"),
    ],
)
def test_slower_tokens_are_the_servers_only_if_its_node_had_nothing_waiting(series, without, mechanism):
    run = symptomatic({"it": Cause(Fault(pace=2), series=series)}, CHAT, without=without, **LONG_WINDOWS)
    run.gaps["gap_ms"] = 200.0

    summary = analyse(run).summary

    (row,), (found,) = summary.attribution, summary.diagnoses
    assert (row.endpoint, found.mechanism) == ("tpot", mechanism)
    assert f"TPOT rose from {duration(row.control_ms)} to {duration(row.fault_ms)}." in found.explanation


@pytest.mark.parametrize(
    ("fault", "series", "at_the_server", "mechanism"),
    [
        (Fault(add_ms=400), {UNANSWERED: 500}, {"unanswered_ms": 500}, "server_backlog"),
        (Fault(add_ms=400), {UNANSWERED: 500}, {"server_rtt_ms": 400}, "longer_path"),
        (Fault(add_ms=400), {UNANSWERED: 500}, {}, "unexplained"),
        (Fault(stall_s=0.4), {}, {}, "server_backlog"),
        (Fault(stall_s=0.4), {}, {"unacked_ms": 400}, "pauses"),
    ],
    ids=["slow server", "far server", "slow proxy", "server stalls", "network stalls"],
)
def test_behind_a_proxy_it_is_the_servers_own_node_that_is_believed(fault, series, at_the_server, mechanism):
    run = symptomatic({"it": Cause(fault, "wait_ms", series=series)}, CHAT, **LONG_WINDOWS)

    assert diagnosed(behind_a_proxy(run, at_the_server))["it"].mechanism == mechanism


def test_a_node_that_does_not_send_when_our_answers_come_is_not_our_server():
    cause = Cause(Fault(add_ms=400), "wait_ms", series={UNANSWERED: 500})
    run = behind_a_proxy(symptomatic({"it": cause}, CHAT, **LONG_WINDOWS), {"unacked_ms": 400})
    idle = (run.telemetry.source == "gpu accepted") & (run.telemetry.series == "server_rtt_ms")

    found = diagnosed(replace(run, telemetry=run.telemetry[~idle | (run.telemetry.at_s < 1)]))["it"]

    assert found.mechanism == "server_backlog" and "or behind it if it is a proxy" in found.explanation


def led_by(run, endpoint, percentile):
    """The diagnosis of a run's one fault, were its verdict to lead with that endpoint."""
    schedule = PlayedSchedule.of(run)
    (row,) = analyse(run).summary.attribution
    row = row.model_copy(update={"endpoint": endpoint, "percentile": percentile})
    return diagnose(run, [MeasuredWorkload.of(run, "api", schedule, [])], [row], schedule)[0]


@pytest.mark.parametrize("percentile", [50, 99, 99.9])
@pytest.mark.parametrize(
    ("cause", "own_endpoint", "mechanism"),
    [
        (Cause(Fault(pace=2)), "tpot", "server_backlog"),
        (Cause(Fault(stall_s=2), series=CORE_TIMERS | {UNACKED: 2000}), "max_gap", "path_down"),
        (Cause(Fault(add_ms=1500), "wait_ms", series={UNANSWERED: 1600}), "ttft", "server_backlog"),
    ],
    ids=["slower tokens", "outage", "slower first token"],
)
def test_long_streams_get_one_cause_whichever_figure_leads(cause, own_endpoint, mechanism, percentile):
    run = symptomatic({"it": cause}, CHAT, **LONG_WINDOWS)

    assert {led_by(run, each, percentile).mechanism for each in (own_endpoint, "latency")} == {mechanism}


def test_a_longest_gap_that_grew_only_with_every_token_is_traced_to_the_pace():
    found = led_by(symptomatic({"it": Cause(Fault(pace=2))}, CHAT, **LONG_WINDOWS), "max_gap", 99)

    assert found.mechanism == "server_backlog" and "The time went into every token" in found.explanation


def test_answers_that_come_in_one_piece_are_traced_to_their_first_token():
    run = symptomatic(
        {"it": Cause(Fault(add_ms=800), "wait_ms", series={UNANSWERED: 900})}, CHAT, **LONG_WINDOWS
    )
    whole = run.requests.assign(latency_ms=run.requests.ttft_ms, tpot_ms=np.nan, max_gap_ms=np.nan)

    found = led_by(replace(run, request_columns=whole, gap_columns=run.gaps[:0]), "latency", 99)

    assert found.mechanism == "server_backlog" and "the wait for the first token" in found.explanation


def test_harm_that_only_p99_9_shows_is_read_from_the_few_that_it_struck():
    rare = Cause(Fault(add_ms=400, share=0.004))
    run = symptomatic({"it": rare}, Unary(rate=500, service_ms=1), window_s=4.0, blocks=8)
    run.requests["upload_ms"], run.requests["wait_ms"] = 2.0, 10.0
    run.requests.loc[run.requests.latency_ms > 400, ["upload_ms", *TIMERS]] = 402, *TIMERS.values()

    summary = analyse(run).summary

    assert (summary.attribution[0].percentile, summary.diagnoses[0].mechanism) == (
        99.9,
        "retransmit_timeouts",
    )
    assert summary.diagnoses[0].added_ms == pytest.approx(400, rel=0.1)


def test_requests_that_were_due_before_a_fault_and_ran_into_it_are_its_evidence():
    slow = Unary(rate=50, path_ms=1500, timeout_s=10)
    run = symptomatic({"it": Cause(Fault(add_ms=2000, on_answers=True))}, slow, window_s=1.0, washout_s=4.0)
    struck = run.requests.latency_ms > 3000
    run.requests["upload_ms"] = 2.0 + 2000 * struck
    run.requests["retransmits"] = run.requests["retransmit_timeouts"] = 1.0 * struck
    faults = [span_of(each) for each in run.manifest.windows if each.faults]
    assert not within(run.requests.due_s[struck].to_numpy(), faults).any()

    clue = next(each for each in diagnosed(run)["it"].clues if "our own sockets resent" in each.what)

    assert clue.control == 0 and clue.fault > 0.25


def test_streams_that_were_cut_are_the_faults_failures_and_misses_wherever_they_began():
    cut = Cause(Fault(stall_s=0.001, cuts_streams=True))
    run = symptomatic({"it": cut}, CHAT, objectives=[slo("api", "ttft", 99, 5000)], **LONG_WINDOWS)

    summary = analyse(run).summary

    (row,), (found,) = summary.attribution, summary.diagnoses
    assert (row.endpoint, found.mechanism) == ("failed", "connections_cut")
    assert found.explanation.startswith(f"{percent(row.fault_failed_share)} of requests failed: they had")
    assert (found.missed_slo, found.share_of_misses) == ((run.requests.outcome == "stream_cut").sum(), 1)
    assert {each.condition: each.failed > 0 for each in summary.slowest} == {"control": False, "it": True}


NEVER_CONNECTING = {"connect_ms": 1000, "bytes_sent": 0, "rtt_ms": math.nan}


@pytest.mark.parametrize(
    ("columns", "series", "mechanism"),
    [
        ({}, {}, "path_down"),
        ({}, {(PORT, "link_up"): 0}, "path_down"),
        ({}, {("core", "listen_overflows"): 100}, "server_backlog"),
        ({"rtt_ms": 2}, {}, "unexplained"),
    ],
    ids=["partition", "link down", "full accept queue", "stalled in TLS"],
)
def test_requests_that_never_connect_met_an_outage_unless_the_server_dropped_them(columns, series, mechanism):
    cause = Cause(Fault(add_ms=2000), columns=NEVER_CONNECTING | columns, series=series)

    assert only(cause, without=("server_ms",)).mechanism == mechanism


@pytest.mark.parametrize(
    ("series", "without", "mechanism"),
    [
        (CORE_TIMERS, (), "black_hole"),
        ({UNANSWERED: 1000}, (), "server_backlog"),
        (CORE_TIMERS, ("telemetry",), "unexplained"),
    ],
)
def test_small_requests_that_arrive_and_get_no_answer_met_a_black_hole_if_the_server_resent(
    series, without, mechanism
):
    cause = Cause(Fault(add_ms=2000), "wait_ms", {"bytes_sent": 200, "connect_ms": 1}, series)

    assert only(cause, without=without).mechanism == mechanism


@pytest.mark.parametrize(("without", "mechanism"), [((), "pauses"), (SERVERS_END, "unexplained")])
def test_answers_that_the_network_held_back_are_not_the_servers_backlog(without, mechanism):
    cause = Cause(Fault(add_ms=150, share=0.3), "wait_ms", series={UNACKED: 150})

    assert only(cause, without=("server_ms", *without)).mechanism == mechanism


@pytest.mark.parametrize(
    ("queue", "mechanism"),
    [
        ({(PORT, "link_use"): 0.95}, "queue_overflow"),
        ({(PORT, "queue_ms"): 3}, "queue_overflow"),
        ({}, "retransmit_timeouts"),
    ],
    ids=["flood", "microburst", "damaged frames"],
)
def test_drops_are_an_overflow_where_the_queue_was_seen_to_fill(queue, mechanism):
    series = CORE_TIMERS | {(PORT, "drops"): 500} | queue

    found = only(Cause(Fault(add_ms=250, share=0.2), "wait_ms", series=series))

    assert (found.mechanism, found.where) == (mechanism, PORT)


def test_a_cut_that_moves_traffic_is_an_outage_and_every_reading_names_its_node():
    found = only(Cause(Fault(add_ms=300, share=0.1), columns=TIMERS, series=FAR.series))

    assert found.mechanism == "path_down" and f"Traffic moved to {SPARE_PORT}" in found.explanation
    assert {clue.what: clue.where for clue in found.clues}["TCP retransmits"] == "core"


@pytest.mark.parametrize(
    ("series", "without"), [({UNANSWERED: 900}, ()), ({("llama", "server_waiting"): 6}, SERVERS_END)]
)
def test_a_backlog_that_the_servers_own_time_leaves_out_is_still_the_servers(series, without):
    found = only(Cause(Fault(add_ms=800), "wait_ms", series=series), without=without)

    assert found.mechanism == "server_backlog" and "may leave out its queue" in found.explanation


@pytest.mark.parametrize(("lingers_s", "recovery_s"), [(0, 0), (0.25, 0.25), (0.5, None)])
def test_recovery_is_read_from_the_washouts(lingers_s, recovery_s):
    found = only(replace(FAR, fault=Fault(add_ms=80, lingers_s=lingers_s)))

    assert found.recovery_s == (None if recovery_s is None else pytest.approx(recovery_s, abs=0.06))


def test_a_timeline_is_diagnosed_and_an_overlap_is_owned_up_to():
    timeline = [("bloat", 10, 14), ("far", 25, 29), ("server", 28.5, 32.5)]
    summary = analyse(symptomatic(FIVE, duration_s=50, timeline=timeline)).summary
    found = {each.fault: each for each in summary.diagnoses}

    assert found["bloat"].mechanism == "queueing" and "Another fault" not in found["bloat"].explanation
    assert "Another fault was on" in found["far"].explanation
    assert {row.fault: row.recovery_s for row in summary.attribution} == {
        fault: each.recovery_s for fault, each in found.items()
    }


def test_a_timelines_added_time_is_the_verdicts_rise_and_not_the_faults_first_blow():
    run = symptomatic({"far": FAR}, duration_s=30, timeline=[("far", 10, 14)])
    for column in ("latency_ms", "upload_ms"):
        run.requests[column] += 80 * run.requests.due_s.between(10, 10.2)

    summary = analyse(run).summary

    (row,), (found,) = summary.attribution, summary.diagnoses
    assert found.added_ms == pytest.approx(row.fault_ms - row.control_ms, rel=0.15)


def test_the_slowest_hundredth_is_split_into_phases_that_add_up(summary):
    slowest = {each.condition: each for each in summary.slowest}

    assert set(slowest) == {"control", "placebo", *FIVE}
    assert slowest["bloat"].slowest.upload_ms == pytest.approx(202)
    assert slowest["server"].slowest.server_ms == pytest.approx(155)
    assert slowest["hole"].failed == slowest["hole"].slowest.requests > 0
    assert slowest["hole"].slowest.server_ms is None
    for each in slowest.values():
        spent = each.slowest
        parts = spent.send_lag_ms + spent.connect_ms + spent.upload_ms + spent.wait_ms + spent.receive_ms
        assert parts == pytest.approx(spent.total_ms)


def test_a_request_that_never_connected_spent_its_time_connecting():
    unreached = {name: [1.0] * 99 + [None] for name in ("upload_ms", "wait_ms", "receive_ms")}

    (found,) = analyse(recorded([3] * 99 + [None], **unreached)).summary.slowest

    assert (found.failed, found.slowest.connect_ms, found.slowest.upload_ms) == (1, 1000, 0)


def test_the_slowest_stream_is_the_one_that_kept_its_reader_waiting_not_the_longest():
    waits = {"ttft_ms": [50.0] * 99 + [400.0], "max_gap_ms": 20.0, "upload_ms": 1.0}

    (found,) = analyse(recorded([900] * 99 + [500], workload=Stream(), **waits)).summary.slowest

    assert (found.ranked_by, found.slowest.total_ms) == ("longest_wait", 500)


_LEVELS = st.sampled_from([0, 0.005, 0.5, 1, 30, 250, 5000])
_CHANGES = st.just(UNKNOWN) | st.builds(
    Difference, _LEVELS | st.just(math.nan), _LEVELS, st.just("somewhere")
)
_SYMPTOMS = st.builds(
    Symptoms,
    **{each.name: _CHANGES for each in fields(Symptoms) if each.type is Difference},
    series=st.dictionaries(st.sampled_from(SERIES), _CHANGES),
    wait=st.sampled_from(get_args(Wait)),
    harm=st.builds(ReportedHarm, st.just("ttft"), st.just("p99 TTFT"), _CHANGES, _CHANGES),
    endings=st.dictionaries(st.sampled_from(get_args(FailureKind)), _CHANGES),
    large_alone_stall=st.sampled_from([None, "requests", "answers"]),
    one_packet=st.booleans(),
    proxied=st.booleans(),
    overfills_buffer=st.booleans(),
    all_stalled=st.booleans(),
    rtt_of=st.sampled_from(["sockets", "uploads", "handshakes", "server"]),
)


@settings(derandomize=True, max_examples=draws(300), deadline=None)
@given(_SYMPTOMS)
def test_any_evidence_gives_words_without_a_hole_and_never_more_time_than_was_added(seen):
    account = account_for(seen)

    assert sum(account.parts_ms.values()) + account.own_lag_ms <= account.added_ms + 1e-6
    assert all(ms > 0 for ms in account.parts_ms.values())
    assert not {"nan", "None", "inf"} & set(
        explain(seen, account).replace(".", " ").replace(":", " ").split()
    )
    assert all(clue.moved for clue in clues(seen, account) if clue.supports)
    assert gist(seen, account) in explain(seen, account)
    assert (" was spent " in gist(seen, account)) or account.mechanism not in account.parts_ms


def test_uploads_that_were_never_acknowledged_are_no_longer_path():
    run = symptomatic({"it": HOLE})
    requests = run.requests.copy()
    stuck = requests.index[requests.outcome != "ok"]
    requests.loc[stuck, ["upload_ms", "wait_ms"]] = 1000, np.nan
    requests.loc[stuck[::50], "retransmits"] = 0
    requests.loc[(requests.outcome == "ok") & (requests.latency_ms > 100), "retransmits"] = 1

    assert diagnosed(replace(run, request_columns=requests))["it"].mechanism == "black_hole"
