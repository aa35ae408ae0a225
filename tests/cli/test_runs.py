"""Whole runs, as a user starts them."""

import json
import sys
from xml.etree import ElementTree

import pytest

from tests.rigs.bench import probe
from tests.rigs.command import UNPRIVILEGED, WITHOUT_USER_NAMESPACES, undecided
from tests.rigs.web import web_server

HEALTH = {"kind": "http", "rate": "50/s", "timeout": "1s"}
SLOW_S = 0.3
"""Beside a server this slow, a busy machine's lag does not make a run invalid."""
FIVE_FAULTS = {"black-hole", "bloat", "flap", "fibre-cut", "flood"}


def steady(workload, duration="2s", **more):
    return {"lab": "none", "workloads": {"api": workload}, "schedule": {"duration": duration}, **more}


def blamed(summary):
    return {row["fault"] for row in summary["attribution"] if row["verdict"] == "blamed"}


@pytest.mark.xdist_group("wheel")
def test_the_demo_blames_five_faults_and_not_the_placebo_without_root(tailfault, namespaces, installed_wheel):
    tailfault.prefix, tailfault.program = UNPRIVILEGED, installed_wheel.program

    code = tailfault("demo", "--out", tailfault.out, "--seed", 1)

    summary = tailfault.summary
    assert blamed(summary) == FIVE_FAULTS
    # On a busy machine our own lag can void the placebo's blocks, and the run must then say so.
    assert code == (0 if summary["valid"] else 3)
    assert summary["valid"] or "own lag" in summary["headline"]
    assert (summary["verdict"], summary["run"]["load"]) == ("fail", 2)
    assert {name: each["offered_rps"] for name, each in summary["workloads"].items()} == {
        "cameras": 192,
        "chat": 10,
    }
    for name, counts in summary["workloads"].items():
        assert (
            counts["scheduled"]
            == counts["ok"] + counts["failed"] + counts["unsent"]
            == (tailfault.requests.workload == name).sum()
        )
    why = {(each["workload"], each["fault"]): each["mechanism"] for each in summary["diagnoses"]}
    assert (why["cameras", "bloat"], why["cameras", "black-hole"]) == ("queueing", "black_hole")
    assert why["cameras", "flap"] == why["cameras", "fibre-cut"] == "path_down"
    assert why["cameras", "flood"] == "queue_overflow"
    assert "simulated" in summary["headline"]
    assert ElementTree.parse(tailfault.out / "junit.xml").findall(".//failure")
    assert not tailfault.processes()


def test_where_namespaces_are_forbidden_it_prints_the_sudo_line(tailfault, namespaces):
    tailfault.prefix = WITHOUT_USER_NAMESPACES

    assert tailfault("demo", "--out", "my demo") == 4
    assert f"sudo {sys.executable} -m tailfault demo --out 'my demo'\n" in tailfault.output
    assert not (tailfault.folder / "my demo").exists()
    assert tailfault("doctor") == 4


def test_20_ms_of_delay_is_20_ms_on_a_relayed_request_and_a_flood_off_its_path_is_not_blamed(
    tailfault, namespaces
):
    with web_server(think_s=0.02) as server:
        workload = {**HEALTH, "url": f"http://localhost:{server.port}/health"}
        faults = {"slow": {"kind": "delay", "link": "wan", "delay": "20ms"}}
        faults["elsewhere"] = {
            "kind": "bulk_flood",
            "link": "replication",
            "to": "router-a",
            "rate": "100Mbit/s",
        }
        schedule = {"blocks": 6, "window": "0.4s", "washout": "0.15s", "warmup": "0.5s"}
        scenario = {"workloads": {"api": workload}, "faults": faults, "schedule": schedule}
        assert tailfault.run(undecided(scenario)) == 3

    windows, requests = tailfault.summary["run"]["windows"], tailfault.requests
    median_ms = {
        condition: requests.latency_ms[
            sum(
                requests.due_s.between(each["start_s"], each["end_s"])
                for each in windows
                if each["condition"] == condition
            )
            > 0
        ].median()
        for condition in ("slow", "elsewhere", "control")
    }
    assert 18 <= median_ms["slow"] - median_ms["control"] <= 24
    assert tailfault.row("api", "slow")["packets"] > 0
    assert median_ms["elsewhere"] == pytest.approx(median_ms["control"], abs=3)
    assert "Not exercised" in tailfault.row("api", "elsewhere")["reason"]
    assert server.hosts == {f"localhost:{server.port}"}
    assert len(server.arrivals) == len(requests) + 1
    assert any("relayed path" in warning for warning in tailfault.summary["warnings"])
    assert "delay in slow" in tailfault.summary["run"]["facts"]


def test_a_flap_that_stalls_streams_far_longer_than_its_window_is_blamed(tailfault, namespaces):
    scenario = {
        "workloads": {"chat": {"kind": "llm", "rate": "3/s", "arrivals": "constant", "max_tokens": 80}},
        "simulator": {"decode_step": "50ms"},
        "faults": {"flap": {"kind": "link_flap", "link": "wan", "down": "400ms"}},
        "schedule": {"blocks": 6, "window": "0.8s", "washout": "0.7s", "warmup": "3s"},
    }

    assert tailfault.run(scenario) == 0

    assert tailfault.requests.latency_ms.median() > 4000
    assert tailfault.row("chat", "flap")["verdict"] == "blamed"


def test_an_overloaded_server_fails_its_slo_and_that_is_said_first(tailfault):
    scenario = steady(
        {"kind": "camera"},
        "5s",
        load="2x",
        simulator={"vision_max_batch": 1},
        slos=[{"workload": "api", "latency": {"p95": "200ms"}}],
    )

    assert tailfault.run(scenario) == 1
    assert tailfault.summary["headline"].startswith("The simulated service cannot hold api at 192 requests/s")


def test_a_saved_scenario_plans_the_same_run_and_holds_no_secret(tailfault, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "sk-from-the-environment")
    with web_server(think_s=SLOW_S) as server:
        url = f"http://127.0.0.1:{server.port}/?token=sk-in-the-query"
        workload = {
            **HEALTH,
            "url": url,
            "api_key_env": "TEST_KEY",
            "headers": {"X-Api-Key": "sk-written-out"},
        }
        assert tailfault.run(steady(workload, slos=[{"workload": "api", "latency": {"p95": "1s"}}])) == 0

    assert not [path for path in tailfault.out.iterdir() if b"sk-from" in path.read_bytes()]
    saved = "".join(path.read_text() for path in tailfault.out.iterdir() if path.suffix != ".parquet")
    assert "sk-in-the-query" not in saved and "sk-written-out" not in saved
    assert tailfault("plan", tailfault.out / "scenario.yaml", "--json") == 0
    plan = json.loads(tailfault.output)
    assert (plan["seed"], plan["workloads"]["api"]["planned"]) == (7, 100)


def test_an_slo_with_too_few_samples_is_inconclusive(tailfault):
    assert tailfault.run(steady(HEALTH, "1s", slos=[{"workload": "api", "latency": {"p99.9": "1s"}}])) == 3
    assert "needs 2,995 requests and will have 50" in tailfault.output


def test_a_rate_beyond_the_generator_ends_and_is_invalid(tailfault):
    assert tailfault.run(steady({**HEALTH, "rate": "200000/s"}, "1s")) == 3

    counts = tailfault.summary["workloads"]["api"]
    assert counts["achieved_rps"] < counts["offered_rps"] / 2
    assert counts["scheduled"] == counts["ok"] + counts["failed"] + counts["unsent"] == 200_000
    assert not tailfault.summary["valid"]


def test_a_reader_that_leaves_does_not_stop_the_run(tailfault):
    with web_server(think_s=SLOW_S) as server:
        workload = {**HEALTH, "url": f"http://127.0.0.1:{server.port}/"}
        controller = tailfault.start_run(steady(workload), until_s=0)
        controller.stdout.close()

        assert controller.wait(60) == 0
    assert tailfault.summary["verdict"] == "pass"


@pytest.mark.parametrize("lab", ["none", "two-site"])
def test_a_dead_server_is_found_by_the_preflight(tailfault, namespaces, lab):
    with web_server() as server:
        url = f"http://127.0.0.1:{server.port}/"

    assert tailfault.run(steady({**HEALTH, "url": url}, lab=lab)) == 4
    assert "cannot reach" in tailfault.output
    assert not tailfault.out.exists()


def test_a_wrong_path_costs_one_request(tailfault):
    with web_server(status=404) as server:
        assert tailfault.run(steady({**HEALTH, "url": f"http://127.0.0.1:{server.port}/typo"})) == 2

    assert len(server.arrivals) == 1
    assert "check the url" in tailfault.output


def test_a_target_outside_the_lab_needs_consent(tailfault, site):
    """The stranger is a namespace of the test's own, which the scenario does not list."""
    tailfault.prefix = site.prefix("client")
    scenario = steady({**HEALTH, "url": "http://198.18.1.2:9/"})

    assert tailfault.run(scenario) == 2
    assert "50 requests/s to http://198.18.1.2:9/" in tailfault.output and "--yes" in tailfault.output
    assert tailfault.run(scenario, "--yes") == 4
    assert "cannot reach" in tailfault.output


def test_an_existing_folder_is_never_overwritten(tailfault):
    tailfault.out.mkdir()
    (tailfault.out / "summary.json").write_text("precious")

    assert tailfault.run(steady(HEALTH)) == 2
    assert [path.read_text() for path in tailfault.out.iterdir()] == ["precious"]


@pytest.mark.parametrize(
    ("limit", "timeout", "reason"),
    [
        ({"failed": "30%"}, "0.3s", "requests of api failed"),
        ({"latency": {"p50": "500ms"}}, "60s", "took over 500ms"),
    ],
)
def test_abort_if_ends_a_run_early_and_heals(tailfault, site, limit, timeout, reason):
    tailfault.prefix = site.command_prefix()
    before = probe(site.prefix("gw"), "state")
    scenario = {
        "lab": site.lab(),
        "workloads": {"api": {**HEALTH, "timeout": timeout}},
        "faults": {"cut": {"kind": "partition", "link": "wan"}},
        "schedule": {"duration": "200s", "timeline": [{"fault": "cut", "at": "2s", "for": "190s"}]},
        "abort_if": {**limit, "over": "1s"},
    }

    assert tailfault.run(scenario) == 3

    assert tailfault.summary["ending"]["how"] == "aborted" and reason in tailfault.summary["headline"]
    assert 2 < tailfault.requests.due_s.max() < 30
    assert probe(site.prefix("gw"), "state") == before


def test_a_delay_in_front_of_one_stage_is_traced_to_it(tailfault, namespaces):
    index = {"kind": "delay", "link": "wan", "delay": "150ms", "scope": {"workload": "rag/retrieval"}}
    schedule = {"blocks": 6, "window": "0.6s", "washout": "0.5s", "warmup": "0.5s"}

    tailfault.run({"workloads": {"rag": "rag"}, "faults": {"index": index}, "schedule": schedule})

    (traced,) = tailfault.summary["pipelines"]
    assert traced["hit"] == ["retrieval"]
    assert traced["amplification"][0]["factor"] == pytest.approx(1, abs=0.3)


def test_a_field_that_no_answer_has_stops_a_pipeline_before_its_load(tailfault):
    stages = {"auth": {}, "search": {"body": "{{auth.tokn}}"}}

    assert tailfault.run(steady({"kind": "pipeline", "stages": stages})) == 2
    assert 'the answer of auth has no "tokn"' in tailfault.output
