"""Keep-alive, TLS and broken servers, over real sockets."""

import shutil
import socket
import ssl
import struct
import subprocess
import sys
import time

import pytest

from tailfault.loadgen import sockets
from tests.loadgen.driving import PreparedNode, job, run
from tests.loadgen.server import DONE, FINISH, Call, token


def reset(call):
    call.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    call.hang_up()


def sends(data, then_close=False):
    def script(call):
        call.send(data)
        if then_close:
            call.hang_up()

    return script


def endless(opening):
    def script(call):
        call.send(opening)
        while True:
            call.send(b"x" * 1_000_000)

    return script


def test_each_way_to_answer_has_its_outcome(serve, closed_port, generator):
    ok = b"HTTP/1.1 200 OK\r\n"
    cases = {
        "ended by close": (sends(ok + b"\r\nfine", then_close=True), {}, "ok"),
        "hints first": (sends(b"HTTP/1.1 103 Hints\r\n\r\n" + ok + b"Content-Length: 0\r\n\r\n"), {}, "ok"),
        "head": (sends(ok + b"Content-Length: 99\r\n\r\n"), {"method": "HEAD"}, "ok"),
        "no content": (sends(b"HTTP/1.1 204 None\r\n\r\n"), {}, "ok"),
        "expected": (lambda call: call.reply(status=404), {"expect": 404}, "ok"),
        "unexpected": (Call.reply, {"expect": [204]}, "http_error"),
        "redirect": (lambda call: call.reply(status=302), {}, "http_error"),
        "busy": (lambda call: call.reply(b'{"error": "queue full"}', 503), {}, "http_error"),
        "garbage": (sends(b"SSH-2.0-OpenSSH\r\n"), {}, "bad_response"),
        "endless body": (endless(ok + b"\r\n"), {}, "bad_response"),
        "endless header": (endless(ok + b"X-Long: "), {}, "bad_response"),
        "short body": (sends(ok + b"Content-Length: 99\r\n\r\nhalf", then_close=True), {}, "connection_lost"),
        "unanswered": (Call.hang_up, {}, "connection_lost"),
        "reset": (reset, {}, "connection_lost"),
    }
    jobs = [job(name, url=serve(script).url, rate="2/s", **more) for name, (script, more, _) in cases.items()]
    result = run(generator, [*jobs, job("refused", url=f"http://127.0.0.1:{closed_port}", rate="2/s")])

    expected = {name: [outcome] * 2 for name, (_, _, outcome) in cases.items()}
    outcomes = result.requests.groupby("workload").outcome.agg(list).to_dict()
    assert outcomes == expected | {"refused": ["connect_error"] * 2}
    assert list(result.of("busy").loc[0, ["status", "error"]]) == [503, "HTTP 503: queue full"]
    assert result.of("refused").status.isna().all()


def test_an_idle_close_is_no_failure_and_a_taken_request_is_never_sent_again(serve, generator):
    def drop_every_second(call):
        if len(dropping.calls) % 2:
            call.reply()
        else:
            call.hang_up()

    impatient, dropping = serve(Call.reply, idle_s=0.1), serve(drop_every_second)
    jobs = [job("idle", 1.5, url=impatient.url, rate="4/s"), job("taken", 1.5, url=dropping.url, rate="4/s")]
    result = run(generator, jobs)

    assert list(result.of("idle").outcome) == ["ok"] * 6
    assert len(impatient.calls) == 6
    assert len({call.peer_port for call in impatient.calls}) > 1
    assert list(result.of("taken").outcome) == ["ok", "connection_lost"] * 3
    assert len(dropping.calls) == 6


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells what was acknowledged")
def test_an_idle_close_that_crosses_a_request_is_no_failure(serve, generator_on):
    # Loopback is too quick for the two to cross, so the worker is kept from seeing the close in time.
    blind = (
        "import locust; from tailfault.loadgen.worker.http1 import Http1Connection\n"
        "read = Http1Connection.read\n"
        "Http1Connection.read = lambda self: self._exchange and read(self)"
    )
    server = serve(Call.reply, idle_s=0.1)
    requests = run(generator_on(PreparedNode(blind)), [job("idle", url=server.url, rate="4/s")]).requests

    assert list(requests.outcome) == ["ok"] * 4
    assert len(server.calls) == 4


def test_a_request_that_asks_for_a_close_is_its_connections_last_though_the_answer_is_silent(
    serve, generator
):
    server = serve(Call.reply)

    run(generator, [job("probe", 0.4, url=server.url, rate="10/s", headers={"Connection": "Close"})])

    assert len({call.peer_port for call in server.calls}) == len(server.calls) == 4


def test_an_idle_connection_on_which_the_server_speaks_is_not_used_again(serve, generator):
    def answer_twice(call):
        call.reply()
        time.sleep(0.05)
        call.reply(status=408)

    server = serve(answer_twice)
    requests = run(generator, [job("probe", 2, url=server.url, rate="1/s")]).requests

    assert list(requests.status) == [200, 200]
    assert len({call.peer_port for call in server.calls}) == 2


def test_the_most_recently_used_connection_is_preferred(serve, generator):
    def slow_at_first(call):
        time.sleep(0.45 if len(server.calls) <= 4 else 0)
        call.reply()

    server = serve(slow_at_first)
    requests = run(generator, [job("probe", 1.6, url=server.url, rate="10/s")]).requests

    assert len({call.peer_port for call in server.calls[:4]}) == 4
    assert len({call.peer_port for call in server.calls[-5:]}) <= 2
    assert requests.connect_ms.tail(5).isna().all()


def test_a_large_body_arrives_whole_and_an_early_refusal_is_heard(serve, generator, tmp_path):
    body = tmp_path / "body.bin"
    body.write_bytes(bytes(range(256)) * 80_000)
    server = serve(Call.reply)
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def refuse():
            listener.settimeout(5)
            refused.append(listener.accept()[0])
            refused[0].sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")

        refused = []
        urls = {"taken": server.url, "refused": f"http://127.0.0.1:{listener.getsockname()[1]}"}
        jobs = [job(name, 0.1, url=url, body_file=body, rate="10/s") for name, url in urls.items()]
        result = run(generator, jobs, actions=[(0.1, refuse)])
        refused[0].close()

    assert server.calls[0].body == body.read_bytes()
    assert result.of("taken").bytes_sent[0] > 20_480_000
    assert list(result.of("refused").status) == [413]


def test_secrets_that_a_server_echoes_are_removed(serve, generator, monkeypatch):
    monkeypatch.setenv("TEST_KEY", "sk-very/secret")
    server = serve(lambda call: call.reply(f"\x1b[31m{call.line} {call.headers} {'x' * 999}".encode(), 401))
    url = f"{server.url}/a?token=in%20the%20query"
    planned = job("probe", 0.1, url=url, api_key_env="TEST_KEY", headers={"X-Api-Key": "spelled-out"})
    messages = [generator.preflight([planned])["probe"].message, run(generator, [planned]).requests.error[0]]

    assert server.calls[0].headers["authorization"] == "Bearer sk-very/secret"
    for message in messages:
        assert message.count("REDACTED") == 3
        assert not any(secret in message for secret in ("very/secret", "the%20query", "spelled-out", "\x1b"))
        assert len(message) == 300


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_https_verifies_the_urls_own_name_wherever_it_connects(serve, generator_on, tmp_path, monkeypatch):
    def context_for(stem):
        key, certificate = tmp_path / f"{stem}.key", tmp_path / f"{stem}.pem"
        request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
        subject = f"-subj /CN={stem} -addext subjectAltName=DNS:model.test"
        command = [*request.split(), *subject.split(), "-keyout", key, "-out", certificate]
        subprocess.run(command, check=True, capture_output=True)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        return context

    def chat(call):
        call.stream(token(), 0.01, token("x" * 50_000), FINISH, DONE)

    def over_tls(name, host, server):
        address = ("127.0.0.1", server.port)
        return job(name, 1, address, "llm", url=f"https://{host}", rate="4/s", prompt_tokens=50_000)

    trusted, stranger = serve(chat, tls=context_for("trusted")), serve(chat, tls=context_for("stranger"))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted.pem"))
    jobs = [
        over_tls("good", "model.test", trusted),
        over_tls("other name", "other.test", trusted),
        over_tls("untrusted", "model.test", stranger),
    ]
    result = run(generator_on(PreparedNode()), jobs)

    assert list(result.of("good").output_tokens) == [2] * 4
    assert list(result.of("good").outcome) == ["ok"] * 4
    assert result.of("good").connect_ms.isna().any(), "a TLS connection is kept alive too"
    phases = result.requests[["lag_ms", "connect_ms", "upload_ms", "wait_ms", "receive_ms"]]
    assert list(phases.sum(axis=1)) == pytest.approx(list(result.requests.latency_ms), abs=0.01)
    assert result.of("good").wait_ms.notna().all()
    assert result.of("untrusted").connect_ms.notna().all(), "a failed handshake is time spent connecting"
    assert [call.headers["host"] for call in trusted.calls] == ["model.test"] * 4
    assert set(result.of("other name").outcome) == set(result.of("untrusted").outcome) == {"tls_error"}
    assert "not valid for 'other.test'" in result.of("other name").error[0]
    assert not stranger.calls


def test_a_port_in_use_is_passed_over(serve):
    server = serve(Call.reply)
    first = sockets.begin_connecting(("127.0.0.1", server.port), sockets.PortRange(1, 4))
    second = sockets.begin_connecting(("127.0.0.1", server.port), sockets.PortRange(1, 4))
    ports = {first.getsockname()[1], second.getsockname()[1]}
    first.close()
    second.close()
    assert len(ports) == 2
    assert ports <= set(sockets.PortRange(1, 4).ports)
