"""gRPC calls from a real worker process."""

import contextlib
import shutil
import ssl
import subprocess
import threading
import time
from dataclasses import replace

import pytest
from h2.errors import ErrorCodes

from tailfault.loadgen.client.orders import Diversion
from tailfault.loadgen.messages import CopyRule
from tests.loadgen.driving import job, run
from tests.loadgen.grpc_server import HEADERS, MESSAGE, GrpcServer


@pytest.fixture
def serve_grpc():
    with contextlib.ExitStack() as stack:
        yield lambda *script, **options: stack.enter_context(
            contextlib.closing(GrpcServer(*script, **options))
        )


def cameras(url, name="gate", **settings):
    settings = {"cameras": 1, "fps": 10, "timeout": "20s"} | settings
    return job(name, kind="camera", protocol="grpc", url=url, **settings)


def test_each_way_that_a_call_can_end(generator, serve_grpc):
    denial = [("grpc-status", "16"), ("grpc-message", "cl%C3%A9 hunter2-key")]
    endings = [
        (lambda call: call.reply(), "ok", None),
        (lambda call: call.refuse(HEADERS + denial), "http_error", "gRPC UNAUTHENTICATED: clé REDACTED"),
        (lambda call: call.reply(trailers=[("grpc-status", "13")]), "http_error", "gRPC INTERNAL"),
        (lambda call: call.refuse([(":status", "503")]), "http_error", "HTTP 503"),
        (lambda call: call.reply(trailers=[("a", "b")]), "bad_response", "without a gRPC status"),
        (lambda call: call.reply(MESSAGE[:-1]), "bad_response", "one whole message"),
        (lambda call: call.reply(b""), "bad_response", "one whole message"),
        (lambda call: call.reply(bytes(5)), "bad_response", "the answer is empty"),
        (lambda call: call.reset(ErrorCodes.INTERNAL_ERROR), "connection_lost", "reset: INTERNAL_ERROR"),
        (lambda call: call.reply(), "ok", None),
        (lambda call: call.hang_up(), "connection_lost", "closed the connection"),
    ]
    server = serve_grpc(lambda call, number: endings[number][0](call))
    requests = run(generator, [cameras(server.url, fps=11, headers={"X-Api-Key": "hunter2-key"})]).requests

    assert list(requests.outcome) == [outcome for _, outcome, _ in endings]
    assert list(requests.status[:4]) == [200, 401, 500, 503]
    assert all(said in error for error, (*_, said) in zip(requests.error, endings, strict=True) if said)
    assert len({call.connection for call in server.calls}) == 1
    expected = {
        ":path": "/inference.GRPCInferenceService/ModelInfer",
        "te": "trailers",
        "x-api-key": "hunter2-key",
    }
    assert expected.items() <= server.calls[0].headers.items()


def test_a_code_that_stands_for_503_or_429_fails_over_as_they_do(generator, serve_grpc):
    def refusing(code):
        return serve_grpc(lambda call, _: call.refuse([*HEADERS, ("grpc-status", code)])).url

    standby, jobs = serve_grpc(lambda call, _: call.reply()), []
    for name, code in {"unavailable": "14", "exhausted": "8", "invalid": "3"}.items():
        spare = cameras(standby.url, f"{name} spare", fps=2)
        second_half = Diversion(((0.5, 9.0),), spare, CopyRule(15.0, replaces=True))
        jobs.append(replace(cameras(refusing(code), name, fps=2), diversions=(second_half,)))
    result = run(generator, jobs)

    assert list(result.of("unavailable").status) == [503, 200]
    assert list(result.of("exhausted").status) == [429, 200]
    assert list(result.of("invalid").status) == [400, 400]
    assert len(standby.calls) == 2


def test_no_call_queues_behind_the_servers_stream_limit(generator, serve_grpc):
    def answer_once_all_are_here(call, number):
        if number == 11:
            for each in server.calls:
                each.reply()

    server = serve_grpc(answer_once_all_are_here, stream_limit=3)
    requests = run(generator, [cameras(server.url, cameras=12, fps=1, sync="burst")]).requests
    assert list(requests.outcome) == ["ok"] * 12
    assert len({call.connection for call in server.calls}) == 4
    assert requests.connect_ms.notna().all()
    assert requests.retransmits.isna().all(), "calls that share a connection cannot tell whose were resent"


def test_frames_far_larger_than_the_window_arrive_whole_from_their_own_ports(generator, serve_grpc):
    server = serve_grpc(lambda call, _: call.reply())
    jobs = [cameras(server.url, name, cameras=3, fps=1, sync="burst", datatype="FP32") for name in "ab"]
    assert list(run(generator, jobs).requests.outcome) == ["ok"] * 6
    sent = [
        each.traffic.script.request(index).partition(b"\r\n\r\n")[2] for each in jobs for index in range(3)
    ]
    assert sorted(bytes(call.body) for call in server.calls) == sorted(sent)
    low, high = sorted({call.connection.peer_port for call in server.calls})
    assert low < 49152 <= high


def test_an_upload_that_fills_the_socket_goes_on_with_no_word_from_the_server(generator, serve_grpc):
    def pause_at_the_first_and_answer_at_the_last(call, number):
        if number == 0:
            time.sleep(0.3)
        elif number == 7:
            for each in server.calls:
                each.reply()

    server = serve_grpc(pause_at_the_first_and_answer_at_the_last, window=2**30)
    frames = cameras(server.url, cameras=8, fps=1, sync="burst", frame_size="2MB")

    assert list(run(generator, [frames]).requests.outcome) == ["ok"] * 8
    assert len({call.connection for call in server.calls}) == 1


def test_a_timeout_cancels_its_stream_and_spares_the_others(generator, serve_grpc):
    server = serve_grpc(lambda call, number: number == 1 or call.reply())
    requests = run(generator, [cameras(server.url, duration_s=3, fps=2, timeout="2s")]).requests
    assert list(requests.outcome) == ["ok", "timeout", "ok", "ok", "ok", "ok"]
    assert requests.latency_ms[1] >= 2000
    assert [call.cancelled for call in server.calls] == [False, True, False, False, False, False]
    assert len({call.connection for call in server.calls}) == 1


def test_a_silent_connection_is_replaced(generator, serve_grpc):
    server = serve_grpc(lambda call, number: number == 1 or call.reply())
    requests = run(generator, [cameras(server.url, duration_s=4.5, fps=2 / 3, timeout="1s")]).requests
    assert list(requests.outcome) == ["ok", "timeout", "ok"]
    assert server.calls[1].connection is not server.calls[2].connection


def test_only_what_the_server_disowns_is_sent_again(generator, serve_grpc):
    def script(call, number):
        if number == 1:
            call.go_away(server.calls[0].stream_id)
            threading.Timer(0.2, server.calls[0].reply).start()
        elif number > 1:
            call.reply()

    server = serve_grpc(script)
    refuser = serve_grpc(lambda call, _: call.reset(ErrorCodes.REFUSED_STREAM))
    result = run(generator, [cameras(server.url, fps=2), cameras(refuser.url, "refused", fps=1)])
    assert list(result.of("gate").outcome) == ["ok", "ok"]
    assert len(server.calls) == 3
    assert server.calls[1].body == server.calls[2].body
    assert (list(result.of("refused").outcome), len(refuser.calls)) == (["connection_lost"], 2)


def test_a_port_that_is_closed_or_takes_no_calls(generator, closed_port, serve, serve_grpc):
    jobs = [
        cameras(f"http://127.0.0.1:{closed_port}", "closed"),
        cameras(serve(lambda call: call.reply(status=400)).url, "plain", fps=1),
        cameras(serve_grpc(None, stream_limit=0).url, "full", fps=1),
    ]
    result = run(generator, jobs)
    assert set(result.of("closed").outcome) == {"connect_error"}
    assert "give its gRPC port" in result.of("plain").error[0]
    assert "refused the call's stream" in result.of("full").error[0]


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_is_verified_and_asks_for_http2(monkeypatch, request, serve_grpc, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=DNS:localhost", "-keyout", key, "-out", certificate]
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    context.set_alpn_protocols(["http/1.1", "h2"])
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    server = serve_grpc(lambda call, _: call.reply(), tls=context)

    jobs = [
        cameras(f"https://{host}:{server.port}", name, address=("127.0.0.1", server.port), frame_size="200kB")
        for name, host in (("named", "localhost"), ("misnamed", "127.0.0.1"))
    ]
    result = run(request.getfixturevalue("generator"), jobs)
    assert (set(result.of("named").outcome), set(result.of("misnamed").outcome)) == ({"ok"}, {"tls_error"})
    assert server.calls[0].connection.socket.selected_alpn_protocol() == "h2"
    assert server.calls[0].headers[":scheme"] == "https"
