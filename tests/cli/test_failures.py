"""Whatever lets a run down, it ends, says why, heals, and keeps its records."""

import contextlib
import json
import os
import signal
import sys
import time

import pandas as pd
import pytest

from tests.loadgen.server import STREAM_HEAD, Server, token
from tests.rigs.command import UNPRIVILEGED, wait_until
from tests.rigs.disk import small_disk
from tests.rigs.web import web_server
from tests.store.folders import write_seconds

API = {"kind": "http", "rate": "20/s", "arrivals": "constant", "timeout": "1s"}
MOST_MISSING_S = 2


def with_a_fault(duration_s=60, **more):
    timeline = [{"fault": "slow", "at": "0.3s", "for": f"{duration_s - 0.5}s"}]
    return {
        "workloads": {"api": API},
        "faults": {"slow": {"kind": "delay", "link": "wan"}},
        "schedule": {"duration": f"{duration_s}s", "timeline": timeline},
        **more,
    }


def with_few_descriptors(most):
    return ("sh", "-c", f'ulimit -n {most} && exec "$@"', "sh")


@pytest.fixture
def gateway(site, router, tailfault, monkeypatch):
    """Checks that a user's router ends as it began, and that no process is left."""
    monkeypatch.setenv("TAILFAULT_JOURNALS", str(tailfault.folder / "journals"))
    tailfault.prefix = site.command_prefix()
    before = router.state()
    yield
    wait_until(lambda: not tailfault.processes(), 10, "every process ending")
    assert router.state() == before


@pytest.fixture
def disk(tailfault, gateway):
    with small_disk(tailfault.folder / "disk", tailfault.prefix) as disk:
        yield disk


def under_way(tailfault, site):
    """The controller, and about when its load began."""
    slos = [{"workload": "api", "failed": "10%"}]
    scenario = with_a_fault(lab=site.lab(), slos=slos)
    # Its ifb outlasts a lost agent, so only the journal can restore the router.
    scenario["faults"]["deep"] = {"kind": "queue_bloat", "link": "wan", "filler": False}
    scenario["schedule"]["timeline"].append({"fault": "deep", "at": "0.3s", "for": "59s"})
    controller = tailfault.start_run(scenario, until_s=0)
    began = (tailfault.out / "run.json").stat().st_mtime + 0.3
    time.sleep(2.5)
    return controller, began


def assert_little_is_missing(folder, struck_s):
    missing_s = struck_s - json.loads((folder / "windows.json").read_text())["settled_s"]
    print(f"the last {missing_s:.2f} s are missing")
    assert -0.5 < missing_s < MOST_MISSING_S
    answered = pd.read_parquet(folder / "requests.parquet").query("outcome == 'ok'")
    assert len(answered) >= 20 * (struck_s - MOST_MISSING_S)


@pytest.mark.parametrize("edge", ["start", "stop"])
def test_a_command_that_fails_ends_the_run_with_its_last_words(tailfault, namespaces, monkeypatch, edge):
    monkeypatch.setenv("OF_THE_NODE", "hunter2-variable")
    script = 'TOKEN=hunter2-own; echo "no GPU for $TOKEN or $OF_THE_NODE" >&2; exit 1'
    failing = {"slow": {"kind": "command", "link": "wan", "start": "true", edge: script}}
    schedule = {"duration": "60s", "timeline": [{"fault": "slow", "at": "0.3s", "for": "1s"}]}

    assert tailfault.run(with_a_fault(faults=failing, schedule=schedule)) == 4

    reason = tailfault.summary["ending"]["reason"]
    assert reason.startswith("the fault slow failed on ") and reason in tailfault.output
    assert reason.endswith(f"`{edge}` ended with status 1: no GPU for REDACTED or $OF_THE_NODE")
    assert len(tailfault.requests) < 600  # of 1,200
    assert not [path for path in tailfault.out.iterdir() if b"hunter2" in path.read_bytes()]


def test_a_disk_that_fills_mid_run(tailfault, site, disk):
    tailfault.out = disk.root / "run"
    controller, began = under_way(tailfault, site)

    disk.fill()
    struck_s = time.time() - began

    assert tailfault.finish(controller) == 4
    assert "No space left on device" in tailfault.output and "--out DIR" in tailfault.output
    full, tailfault.out = tailfault.out, tailfault.folder / "elsewhere"
    assert tailfault("report", full, "--out", tailfault.out) == 0
    assert tailfault.summary["ending"]["how"] == "broken"
    assert "No space left on device" in tailfault.summary["headline"]
    assert_little_is_missing(tailfault.out, struck_s)


def test_a_disk_that_fills_while_the_run_is_sealed(tailfault, site, disk):
    tailfault.out = disk.root / "run"
    controller = tailfault.start_run(with_a_fault(3, lab=site.lab()), until_s=0)

    disk.use_up_inodes()

    assert tailfault.finish(controller) == 4
    assert f"No space left on device; `tailfault report {tailfault.out} --out DIR`" in tailfault.output
    full, tailfault.out = tailfault.out, tailfault.folder / "elsewhere"
    assert tailfault("report", full, "--out", tailfault.out) == 0
    assert (tailfault.summary["ending"]["how"], len(tailfault.requests)) == ("completed", 60)


def test_a_disk_that_is_full_from_the_start(tailfault, site, disk, monkeypatch):
    disk.fill()
    tailfault.out = disk.root / "run"
    assert tailfault.run(with_a_fault(lab=site.lab())) == 4
    assert "No space left on device" in tailfault.output
    assert not list(tailfault.out.iterdir())

    tailfault.out = tailfault.folder / "out"
    monkeypatch.setenv("XDG_STATE_HOME", str(disk.root))
    assert tailfault.run(with_a_fault(lab=site.lab())) == 4
    assert "No space left on device" in tailfault.output and "XDG_STATE_HOME" in tailfault.output
    assert not list((disk.root / "tailfault").iterdir())


@pytest.mark.parametrize(
    ("part", "number", "said"),
    [
        ("tailfault.loadgen.locust.worker", signal.SIGKILL, "was killed by signal 9"),
        ("tailfault.loadgen.locust.worker", signal.SIGSTOP, "said nothing for 5 s"),
        ("-m\0tailfault.agent\0", signal.SIGKILL, "was killed by signal 9"),
        ("-m\0tailfault.agent\0", signal.SIGSTOP, "said nothing for 8 s"),
        ("tailfault.sim", signal.SIGKILL, "was killed by signal 9"),
        ("tailfault.sim", signal.SIGSTOP, "the simulator said nothing for 10 s"),
    ],
    ids=[
        "killed worker",
        "frozen worker",
        "killed agent",
        "frozen agent",
        "killed simulator",
        "frozen simulator",
    ],
)
def test_a_part_that_is_lost(tailfault, site, gateway, part, number, said):
    controller, began = under_way(tailfault, site)

    for pid in tailfault.processes(part):
        os.kill(pid, number)
    struck_s = time.time() - began

    assert tailfault.finish(controller) == 4
    print(f"it ended after {time.time() - began - struck_s:.1f} s")
    assert said in tailfault.summary["headline"] and said in " ".join(tailfault.output.split())
    assert tailfault.summary["verdict"] == "inconclusive"
    assert_little_is_missing(tailfault.out, struck_s)


@pytest.mark.parametrize(
    ("number", "said"),
    [(signal.SIGKILL, "was killed by signal 9"), (signal.SIGSTOP, "the relay said nothing for 10 s")],
    ids=["killed", "frozen"],
)
def test_a_lost_relays_failures_are_not_held_against_the_server(tailfault, namespaces, number, said):
    with web_server() as server:
        workloads = {"api": {**API, "url": f"http://127.0.0.1:{server.port}/"}}
        scenario = with_a_fault(5, workloads=workloads, slos=[{"workload": "api", "failed": "10%"}])
        controller = tailfault.start_run(scenario, until_s=1.5)

        for pid in tailfault.processes("tailfault.labs.relay"):
            os.kill(pid, number)

        assert tailfault.finish(controller) == 4
    assert said in tailfault.summary["headline"] and "the relay" in tailfault.summary["headline"]
    assert tailfault.summary["verdict"] == "inconclusive" and not tailfault.processes()


def test_a_killed_controller_loses_little(tailfault, site, gateway):
    controller, began = under_way(tailfault, site)

    controller.kill()
    struck_s = time.time() - began
    controller.wait()

    assert tailfault("report", tailfault.out) == 0
    assert_little_is_missing(tailfault.out, struck_s)


def for_ever(opening, piece, pause_s):
    def script(call):
        call.send(opening)
        while True:
            call.send(piece)
            time.sleep(pause_s)

    return script


def test_servers_that_never_answer_never_stop_or_talk_nonsense(tailfault, namespaces):
    http, llm = {**API, "rate": "3/s", "timeout": "0.7s"}, {"kind": "llm", "rate": "3/s", "timeout": "0.7s"}
    head = b"HTTP/1.1 200 OK\r\n"
    cases = {
        "silent": (http, lambda call: call.wait_for_close(), "timeout"),
        "endless": (http, for_ever(head + b"\r\n", bytes(10_000), 0.05), "timeout"),
        "trickle": (http, for_ever(head + b"X-Slow: ", b"x", 0.1), "timeout"),
        "garbage": (http, lambda call: call.send(b"\x1b[2J\xff\x00" * 50), "bad_response"),
        "babbling": (llm, for_ever(STREAM_HEAD + b"\r\n", token(), 0.05), "timeout"),
        "not-json": (llm, lambda call: call.stream(b"data: \xff{{\n\n"), "bad_response"),
    }
    servers = {name: Server(script) for name, (_, script, _) in cases.items()}
    workloads = {name: {**cases[name][0], "url": server.url} for name, server in servers.items()}
    slos = [{"workload": "silent", "failed": "10%"}]

    code = tailfault.run(with_a_fault(4, workloads=workloads, slos=slos))
    for server in servers.values():
        server.close()

    assert code == 1
    sent = tailfault.requests.query("outcome != 'not_sent'")
    assert sent.groupby("workload").outcome.agg(set).to_dict() == {
        name: {outcome} for name, (_, _, outcome) in cases.items()
    }
    assert "\x1b" not in tailfault.output and not tailfault.processes()


def test_a_server_that_never_answers_is_tried_once_and_its_last_requests_wait_one_timeout(tailfault):
    with contextlib.closing(Server(lambda call: call.wait_for_close())) as server:
        workloads = {"api": {**API, "url": server.url, "timeout": "0.3s"}}
        tailfault.run({"lab": "none", "workloads": workloads, "schedule": {"duration": "0.5s"}})

    assert list(tailfault.requests.outcome) == ["timeout"] * 10 and len(server.calls) == 1 + 10


def test_too_few_descriptors_to_start(tailfault, site, gateway):
    tailfault.prefix = (*tailfault.prefix, *with_few_descriptors(12))

    assert tailfault.run(with_a_fault(lab=site.lab())) == 4
    assert "ulimit -n" in tailfault.output
    assert not tailfault.out.exists()


def test_too_few_descriptors_for_the_requests_in_flight(tailfault, site, gateway):
    tailfault.prefix = (*tailfault.prefix, *with_few_descriptors(64))
    cut = {"slow": {"kind": "partition", "link": "wan"}}
    workloads = {"api": {**API, "rate": "100/s", "timeout": "2s"}}

    assert tailfault.run(with_a_fault(3, lab=site.lab(), faults=cut, workloads=workloads)) == 3
    assert "never sent" in tailfault.summary["headline"]
    assert any("ulimit -Hn" in warning for warning in tailfault.summary["warnings"])


@pytest.fixture
def read_only(tailfault, namespaces):
    """Takes away the right to write in a folder, from a user whom that binds."""
    tailfault.prefix, closed = UNPRIVILEGED, []

    def close(folder):
        closed.extend([folder, *folder.rglob("*")])
        for path in closed:
            path.chmod(0o555)

    yield close
    for path in closed:
        path.chmod(0o755)


def test_a_folder_that_cannot_be_written_is_refused_before_anything_starts(tailfault, read_only):
    name = tailfault.write(with_a_fault())
    read_only(tailfault.folder)

    assert tailfault("run", name) == 2
    assert "runs/scenario-" in tailfault.output and "choose another --out" in tailfault.output


@pytest.mark.parametrize("variable", ["XDG_STATE_HOME", "TAILFAULT_JOURNALS"])
def test_no_change_is_made_that_cannot_be_noted(tailfault, site, gateway, monkeypatch, variable):
    monkeypatch.setenv(variable, "/proc/sys/tailfault")

    assert tailfault.run(with_a_fault(lab=site.lab())) == 4
    assert "/proc/sys/tailfault" in tailfault.output
    assert not tailfault.out.exists()


def test_a_killed_run_in_a_read_only_folder_is_reported_elsewhere(tailfault, read_only):
    kept = tailfault.folder / "kept"
    write_seconds(kept, seconds=2).close()
    read_only(kept)

    assert tailfault("report", kept) == 4
    assert "was killed" in tailfault.output and "--out DIR" in tailfault.output
    assert tailfault("report", kept, "--out", tailfault.out) == 0
    assert (len(tailfault.requests), tailfault.summary["ending"]["how"]) == (4, "killed")
    assert sorted(path.name for path in kept.iterdir()) == ["run.json", "scenario.yaml", "spool"]


# Typer and the libraries may look for these and do without. Only our own imports are refused.
WITHOUT_POSIX = """
import builtins, os, sys
posix_only = {"fcntl", "resource", "termios", "pwd", "grp", "tty", "pty", "pyroute2", "locust", "gevent"}
usual = builtins.__import__
def refusing(name, globals=None, *more, **named):
    if name.partition(".")[0] in posix_only and (globals or {}).get("__name__", "").startswith("tailfault"):
        raise ModuleNotFoundError(f"No module named {name!r}")
    return usual(name, globals, *more, **named)
builtins.__import__ = refusing
del os.sched_getaffinity, os.geteuid
from tailfault.cli.app import main
for words in sys.argv[1:sys.argv.index(sys.executable)]:
    sys.argv[1:] = words.split()
    try:
        main()
    except SystemExit as ended:
        print(words.split()[0], "exits", int(ended.code))
print("loaded:", *(name for name in sys.modules if name.startswith(("tailfault.agent", "tailfault.nodes"))))
"""


def test_analyze_and_report_need_no_posix(tailfault):
    rows = "".join(f"{tenth / 10},{30 if 100 <= tenth < 150 else 10},1\n" for tenth in range(300))
    tailfault.write("start,latency_ms,ok\n" + rows, "requests.csv")
    tailfault.write("fault,start,end\nslow,10,15\n", "faults.csv")
    write_seconds(tailfault.folder / "killed", seconds=2).close()
    commands = ["analyze --requests requests.csv --faults faults.csv --out out", "report killed"]
    tailfault.prefix = (sys.executable, "-c", WITHOUT_POSIX, *commands)

    tailfault()

    assert "analyze exits 0" in tailfault.output and "report exits 0" in tailfault.output
    assert tailfault.output.endswith("loaded:\n")
    assert (tailfault.out / "report.html").exists() and (tailfault.folder / "killed/report.html").exists()
