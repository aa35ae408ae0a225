"""What holds for every kind of workload, and the plain `http` kind."""

import numpy as np
import pytest
from pydantic import ValidationError
from ruamel.yaml import YAML

from tailfault.errors import BadInput
from tailfault.installation import shipped_presets
from tailfault.workloads.kinds import WORKLOAD_KINDS
from tailfault.workloads.workload import Grid
from tests.wire.carrying import across_the_wire
from tests.workloads.planning import bodies_of, head_of, plan, workload

every_kind = pytest.mark.parametrize("kind", ["camera", "llm", "http"])
"""The kinds that need no other setting."""


@every_kind
def test_a_kind_alone_plans_traffic_for_the_simulator_at_its_rate(kind):
    traffic = plan(kind, load=2, grid=Grid(200))
    peak_rps, offered_rps = workload(kind).rates(2)

    assert traffic.target is None
    assert offered_rps == 2 * peak_rps
    assert len(traffic.due_s) / 200 == pytest.approx(offered_rps, rel=0.05)
    assert traffic.due_s[0] >= 0 and traffic.due_s[-1] < 200 and (np.diff(traffic.due_s) >= 0).all()
    sizes = [len(traffic.script.request(index)) for index in range(1000)]
    assert traffic.request_bytes == pytest.approx(np.mean(sizes), rel=0.02)
    assert across_the_wire(traffic.script) == traffic.script


@every_kind
def test_the_seed_and_the_name_decide_the_traffic(kind):
    def planned(name, seed):
        traffic = workload(kind).traffic(name, 1, Grid(5), seed)
        return list(traffic.due_s), traffic.script

    assert planned("a", 1) == planned("a", 1)
    assert planned("a", 1) != planned("a", 2)
    assert planned("a", 1) != planned("b", 1)


@every_kind
def test_a_run_too_short_for_any_request_still_plans(kind):
    traffic = plan(kind, grid=Grid(1e-6))
    assert len(traffic.due_s) == 0
    assert traffic.request_bytes > 0 and traffic.preflight.request(0)


@every_kind
def test_too_much_is_refused(kind):
    with pytest.raises(BadInput, match=r"workloads\.name: .* a second is over the limit"):
        plan(kind, load=1e300)
    with pytest.raises(BadInput, match="in one run is over the limit"):
        plan(kind, load=1000, grid=Grid(86_400))


@pytest.mark.parametrize("path", shipped_presets("workloads").values(), ids=lambda path: path.stem)
def test_a_preset_plans(path):
    settings = YAML(typ="safe").load(path)
    preset = WORKLOAD_KINDS[settings["kind"]].model_validate(settings, context={"folder": path.parent})
    assert len(preset.traffic(path.stem, 2, Grid(10), 1).due_s) > 100
    assert type(preset).model_validate(preset.redacted()) == preset


@pytest.mark.parametrize(
    ("kind", "settings", "line", "host", "port"),
    [
        ("http", {}, "GET /health", "simulator", None),
        ("http", {"url": "http://h"}, "GET /", "h", 80),
        ("http", {"url": "https://h/caf\u00e9?a=1#top", "method": "put"}, "PUT /caf%C3%A9?a=1", "h", 443),
        ("http", {"url": "http://[::1]:81/?a=1", "path": "/x y?b=2"}, "GET /x%20y?a=1&b=2", "[::1]:81", 81),
        ("llm", {"url": "http://h:8000"}, "POST /v1/chat/completions", "h:8000", 8000),
        ("llm", {"url": "http://h/openai/v1/"}, "POST /openai/v1/chat/completions", "h", 80),
        ("llm", {"url": "http://h/my/chat?v=2"}, "POST /my/chat?v=2", "h", 80),
        ("camera", {"url": "http://h/", "model": "a/b"}, "POST /v2/models/a%2Fb/infer", "h", 80),
        ("camera", {"url": "http://h/predict", "headers": {"host": "other"}}, "POST /predict", "other", 80),
    ],
)
def test_where_requests_go(kind, settings, line, host, port):
    traffic = plan(kind, **settings)
    request_line, *headers = head_of(traffic)
    assert request_line == f"{line} HTTP/1.1"
    assert [header[6:] for header in headers if header.lower().startswith("host: ")] == [host]
    assert (traffic.target and traffic.target.port) == port


@pytest.mark.parametrize(
    ("kind", "settings", "said"),
    [
        ("http", {"url": "localhost:8000"}, "must start with http"),
        ("http", {"url": "http://me:hunter2@h"}, "user name or password"),
        ("http", {"url": "http://h:99999"}, "malformed host or port"),
        ("http", {"url": "http://h/a\r\nX: 1"}, "line break"),
        ("http", {"url": "http:///health"}, "no host"),
        ("http", {"url": "http://h/a", "path": "/b"}, "keep one"),
        ("http", {"path": "health"}, "starts with a slash"),
        ("http", {"method": "GET /"}, "not a method"),
        ("http", {"headers": {"X": "hunter2\r\nY: 2"}}, "line break"),
        ("http", {"headers": {"X: hunter2": "2"}}, "colon"),
        ("http", {"headers": {"Content-Length": 3}}, "leave it out"),
        ("http", {"api_key_env": "sk-hunter2"}, "not the key"),
        ("http", {"api_key_env": "KEY", "headers": {"authorization": "x"}}, "only one"),
        ("http", {"expect": [200, 20]}, "from 200 to 599"),
        ("http", {"rate": 50}, "needs a unit"),
        ("camera", {"deadline": "2s"}, "past the timeout of 1s"),
        ("camera", {"cameras": 0}, "whole number"),
        ("camera", {"cameras": True}, "whole number"),
        ("camera", {"fps": "fast"}, "such as 12"),
        ("camera", {"frames": ".", "frame_size": "5kB"}, "keep one"),
        ("llm", {"trace": ".", "rate": "1/s"}, "both `trace` and `rate`"),
        ("llm", {"peak_window": "10s"}, "there is none"),
    ],
)
def test_a_wrong_setting_is_explained_without_repeating_a_secret(kind, settings, said):
    with pytest.raises(ValidationError) as refusal:
        workload(kind, **settings)
    message = refusal.value.errors()[0]["msg"]
    assert said in message
    assert "hunter2" not in message


def test_secrets_are_sent_and_never_shown(monkeypatch):
    monkeypatch.setenv("TEST_TOKEN", "hunter1\n")
    secretive = workload(
        "http",
        url="https://h/a?api_key=hunter2&page=3",
        headers={"Authorization": "Bearer ${TEST_TOKEN}", "Cookie": "id=hunter3", "X-Site": 7},
        body={"user": "me", "login": {"password": "hunter4"}, "max_tokens": 5},
    )
    traffic = secretive.traffic("name", 1, Grid(1), 1)
    saved = secretive.redacted()

    assert "Authorization: Bearer hunter1" in head_of(traffic)
    assert {f"hunter{number}" for number in range(1, 5)} <= set(traffic.envelope.secrets)
    assert "hunter" not in f"{saved} {secretive!r} {traffic!r}"
    assert traffic.target.shown == saved["url"] == "https://h/a?api_key=REDACTED&page=3"
    assert saved["headers"] == {"Authorization": "Bearer ${TEST_TOKEN}", "Cookie": "REDACTED", "X-Site": "7"}
    assert workload(**saved).body == {"user": "me", "login": {"password": "REDACTED"}, "max_tokens": 5}


@pytest.mark.parametrize(("value", "said"), [("", "is not set"), ("a\r\nX: 1", "line break")])
def test_an_unusable_variable_is_named(monkeypatch, value, said):
    monkeypatch.setenv("TEST_TOKEN", value)
    with pytest.raises(BadInput, match=f"workloads.name.headers.X-Key: .*TEST_TOKEN.*{said}"):
        plan("http", headers={"X-Key": "${TEST_TOKEN}"})


def test_a_body_is_text_json_or_a_file(tmp_path):
    file = tmp_path / "reading.json"
    file.write_text('{"c": 3}')
    assert head_of(plan("http", body="\u00e9"))[-1] == "Content-Length: 2"
    for settings in ({"body": {"c": 3}}, {"body_file": file}):
        traffic = plan("http", **settings)
        assert bodies_of(traffic)[0] == {"c": 3}
        assert {"POST /health HTTP/1.1", "Content-Type: application/json"} <= set(head_of(traffic))


def test_constant_arrivals_are_even_and_poisson_ones_are_not():
    even = plan("http", rate="50/s", grid=Grid(100)).due_s
    waits_s = np.diff(plan("http", rate="50/s", arrivals="poisson", grid=Grid(100)).due_s)
    assert len(even) == 5000 and np.allclose(np.diff(even), 0.02)
    assert (waits_s.mean(), waits_s.std()) == pytest.approx((0.02, 0.02), rel=0.1)
