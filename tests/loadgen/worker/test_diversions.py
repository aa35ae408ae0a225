"""Other builds, hedging and failover, from a real worker process to real sockets."""

import contextlib
import json
import shutil
import ssl
import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest

from tailfault.loadgen.client.generator import Generator
from tailfault.loadgen.client.orders import Diversion, Job
from tailfault.loadgen.messages import CopyRule
from tailfault.scenario.loading import load_scenario
from tailfault.scenario.plan import make_plan
from tests.loadgen.driving import PreparedNode, job, run
from tests.loadgen.grpc_server import GrpcServer
from tests.loadgen.server import DONE, FINISH, Call, delta, token

ALWAYS = ((0.0, 9.0),)
HEDGE = CopyRule(0.15)
FAILOVER = CopyRule(0.4, replaces=True)
NEVER = CopyRule(15.0)

stall = Call.wait_for_close


def http(name, server, **settings):
    return job(name, url=server.url, **{"rate": "4/s", "timeout": "20s"} | settings)


def chat(name, server, **settings):
    return job(name, kind="llm", url=server.url, **{"rate": "4/s", "timeout": "20s"} | settings)


def diverted(usual, rule, other=None, spans_s=ALWAYS):
    if other:
        other = replace(other, traffic=replace(other.traffic, name=f"{usual.traffic.name} elsewhere"))
    return replace(usual, diversions=(Diversion(spans_s, other, rule),))


def talk(call):
    call.stream(token("heard"), FINISH, DONE)


def only_the_nth_time(number, answer):
    """A chat's copies have the same body, and no two chats do."""
    seen = []

    def script(call):
        seen.append(call.body)
        (answer if seen.count(call.body) == number else stall)(call)

    return script


def test_hedging(serve, generator):
    cancelled = []

    def stall_until_cancelled(call):
        with contextlib.suppress(ConnectionResetError):
            stall(call)
        cancelled.append(call)

    stuck, quick, idle = serve(stall_until_cancelled), serve(Call.reply), serve(Call.reply)
    slow = serve(lambda call: (time.sleep(0.6), call.reply()))
    broken, third = serve(lambda call: call.reply(status=500)), serve(only_the_nth_time(3, talk))
    tokenless = serve(lambda call: call.stream(delta(role="assistant"), 15, end=False))
    long, talker = serve(lambda call: call.stream(token(), 1.2, token(), FINISH, DONE)), serve(talk)
    hopeless = http("hopeless", serve(stall), timeout="1s")
    result = run(
        generator,
        [
            diverted(http("rescued", stuck), HEDGE, http("rescued", quick)),
            diverted(http("needless", quick), NEVER, http("needless", idle), spans_s=((0.5, 1.0),)),
            diverted(http("bad copy", slow), HEDGE, http("bad copy", broken)),
            diverted(chat("third", third), CopyRule(0.15, most=2)),
            diverted(chat("tokenless", tokenless), HEDGE, chat("tokenless", talker)),
            diverted(chat("begun", long), CopyRule(0.8), chat("begun", idle)),
            diverted(hopeless, HEDGE),
        ],
    )

    rescued = result.of("rescued")
    assert list(rescued.outcome) == ["ok"] * 4 and list(rescued.extra_requests) == [1] * 4
    assert rescued.latency_ms.min() >= 150 and len(cancelled) == 4
    phases = rescued[["lag_ms", "connect_ms", "upload_ms", "wait_ms", "receive_ms"]].sum(axis=1)
    assert list(phases) == pytest.approx(list(rescued.latency_ms), abs=0.1)
    assert list(result.of("needless").extra_requests.fillna(-1)) == [-1, -1, 0, 0]
    assert not idle.calls
    assert set(result.of("bad copy").outcome) == {"ok"} and len(broken.calls) == 4
    assert set(result.of("third").extra_requests) == {2} and result.of("third").ttft_ms.min() >= 300
    assert set(result.of("tokenless").outcome) == {"ok"} and result.of("tokenless").ttft_ms.min() >= 150
    assert set(result.of("begun").extra_requests) == {0} and set(result.of("begun").output_tokens) == {2}
    assert set(result.of("hopeless").outcome) == {"timeout"}
    assert set(result.of("hopeless").extra_requests) == {1}


def test_failover(serve, generator, closed_port):
    standby, spare, broken = serve(Call.reply), serve(talk), serve(lambda call: call.reply(status=503))
    refusing, shunned = (serve(lambda call, code=code: call.reply(status=code)) for code in (404, 503))
    cut, stuck = serve(lambda call: call.stream(token(), end=False)), serve(stall)
    dead = job("dead", url=f"http://127.0.0.1:{closed_port}", rate="4/s", timeout="20s")
    patient = FAILOVER._replace(after_s=15)
    sticky = patient._replace(failures=2, stay_s=60)
    pace = {"rate": "2.5/s", "duration_s": 2.4}
    result = run(
        generator,
        [
            diverted(dead, patient, http("dead", standby)),
            diverted(http("stuck", stuck), FAILOVER, http("stuck", standby)),
            diverted(http("refused", refusing), patient, http("refused", standby)),
            diverted(chat("cut", cut), patient, chat("cut", spare)),
            diverted(http("both", broken), patient, http("both", broken)),
            diverted(
                http("sticky", shunned, **pace), sticky, http("sticky", standby, **pace), ((0, 1.2), (1.2, 3))
            ),
        ],
    )

    def seen(name):
        return set(zip(result.of(name).outcome, result.of(name).extra_requests, strict=True))

    assert seen("dead") == seen("stuck") == {("ok", 1)}
    assert result.of("dead").latency_ms.max() < 15_000 and result.of("stuck").latency_ms.min() >= 400
    assert seen("refused") == {("http_error", 0)}
    assert seen("cut") == {("stream_cut", 0)}
    assert seen("both") == {("http_error", 1)}
    assert list(result.of("sticky").extra_requests) == [1, 1, 0] * 2, "each window starts on the first server"
    assert set(result.of("sticky").outcome) == {"ok"} and len(shunned.calls) == 4


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_and_grpc_are_hedged_and_a_cancelled_connection_is_replaced(serve, generator, tmp_path):
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2 -subj /CN=test "
        "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem"
    )
    subprocess.run(command.split(), check=True, capture_output=True, cwd=tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    secure = serve(lambda call: (stall if len(secure.calls) == 2 else talk)(call), tls=context)
    spare = serve(talk, tls=context)
    for server in (secure, spare):
        server.url = server.url.replace("http", "https")
    with contextlib.closing(GrpcServer(lambda call, number: number == 1 or call.reply())) as grpc:
        camera = job("grpc", kind="camera", protocol="grpc", url=grpc.url, cameras=1, fps=1, timeout="20s")
        pace = {"ca_file": tmp_path / "cert.pem", "rate": "1/s", "duration_s": 2}
        jobs = [
            diverted(chat("tls", secure, **pace), CopyRule(0.3), chat("tls", spare, **pace), ((0, 1),)),
            diverted(camera, CopyRule(0.3)),
        ]
        generator.preflight(jobs)
        result = run(generator, jobs)

    assert list(result.requests.outcome) == ["ok"] * 3
    assert list(result.of("grpc").extra_requests) == [1]
    assert grpc.calls[1].connection is not grpc.calls[2].connection
    assert list(result.of("tls").extra_requests.fillna(-1)) == [1, -1]
    assert secure.calls[1].peer_port != secure.calls[2].peer_port and result.of("tls").connect_ms.isna().all()


def test_a_conversation_keeps_its_answers_in_another_build_and_in_a_copy(serve, generator):
    first, other, stuck_later = serve(talk), serve(talk), serve(lambda call: later(call))
    standby, pace = serve(talk), {"rate": "2/s", "turns": 2, "turn_gap": "400ms"}

    def later(call):
        (stall if b"assistant" in call.body else talk)(call)

    moved = diverted(chat("moved", first, **pace), None, chat("moved", other, **pace), ((0.5, 1),))
    run(
        generator,
        [moved, diverted(chat("copied", stuck_later, **pace), FAILOVER, chat("copied", standby, **pace))],
    )

    for opening, following in ((first, other), (stuck_later, standby)):
        messages = json.loads(following.calls[-1].body)["messages"]
        assert messages[0] == json.loads(opening.calls[0].body)["messages"][0]
        assert messages[1] == {"role": "assistant", "content": "heard"}


def test_a_race_leaves_nothing_for_the_collector_that_a_worker_turns_off(serve, generator_on, tmp_path):
    preamble = f"""
import atexit, gc, pathlib
kinds = ("Race", "Exchange", "Answer", "ChatStream")
count = lambda: sum(type(each).__name__ in kinds for each in gc.get_objects())
atexit.register(lambda: pathlib.Path({str(tmp_path / "left")!r}).write_text(str(count())))
"""
    generator = generator_on(PreparedNode(preamble))
    usual = chat("chat", serve(only_the_nth_time(2, talk)), rate="30/s")
    assert set(run(generator, [diverted(usual, HEDGE)]).requests.extra_requests) == {1}
    generator.close()
    assert int((tmp_path / "left").read_text()) < 10


def test_identical_builds_meet_their_windows_equally_warm(serve, tmp_path):
    """These servers hang up on a connection that is idle for less than another build's turn."""
    old, new = (serve(Call.reply, idle_s=0.35) for _ in range(2))
    (tmp_path / "s.yaml").write_text(f"""
lab: none
workloads: {{health: {{kind: http, rate: 40/s, path: /ready}}}}
builds: {{old: "{old.url}", new: "{new.url}"}}
schedule: {{blocks: 2, window: 0.2s, washout: 0.4s, warmup: 0.4s}}
""")
    plan = make_plan(load_scenario(tmp_path / "s.yaml"), 0)
    (variant,) = plan.variants
    jobs = [Job(plan.traffic["health"], diversions=(Diversion(variant.spans_s, Job(variant.traffic)),))]
    with contextlib.closing(Generator(PreparedNode(), PreparedNode())) as generator:
        trials = generator.preflight(jobs)
        requests = run(generator, jobs).requests

    assert {name: trial.selector.port for name, trial in trials.items()} == {
        "health": old.port,
        "health on new": new.port,
    }
    due_s = requests.due_s.to_numpy()
    diverted_count = sum(np.sum((start_s <= due_s) & (due_s < end_s)) for start_s, end_s in variant.spans_s)
    assert (len(new.calls), len(old.calls)) == (1 + diverted_count, 1 + len(due_s) - diverted_count)
    assert {call.line for call in new.calls} == {"GET /ready HTTP/1.1"}
    assert requests.extra_requests.isna().all()
    # Each worker must reconnect at every change of build, and that falls before the window.
    openers = [requests[due_s >= each.start_s].head(2) for each in plan.schedule.windows if each.build]
    assert any(each.connect_ms.isna().all() for each in openers)
    assert requests.connect_ms.notna().sum() >= 6
