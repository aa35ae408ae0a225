"""Answers that have a good status and a bad body."""

import gzip
import json

import pytest
from pydantic import ValidationError

from tailfault.loadgen.protocols.answer import Answer
from tailfault.loadgen.protocols.body_check import BodyCheck
from tailfault.scenario.secrets import left_out
from tailfault.workloads.kinds import WORKLOAD_KINDS
from tests.loadgen.driving import job, run
from tests.loadgen.worker.test_pipeline import attempts
from tests.loadgen.worker.test_pipeline import job as pipeline

JSON = "Content-Type: application/json\r\n"
GZIP = JSON + "Content-Encoding: gzip\r\n"
RESULT = b'{"model_name":"m","outputs":[{"name":"boxes","data":[1,2]}]}'
LONG = json.dumps({"outputs": [{"box": [n, n]} for n in range(5000)]}).encode()
TENSOR = b'{"outputs":[{"parameters":{"binary_data_size":4}}]}'
BINARY = f"Inference-Header-Content-Length: {len(TENSOR)}\r\n"
CUT, EMPTY, OOM = (
    "the answer is not whole JSON",
    "the answer is empty",
    "the answer is an error: out of memory",
)


def problem(check, body, headers="", status=200, method="POST"):
    answer = Answer(method, frozenset({status}), None, check)
    raw = f"HTTP/1.1 {status} X\r\n{headers}Content-Length: {len(body)}\r\n\r\n".encode() + body
    for start in range(0, len(raw), 1000):
        answer.feed(raw[start : start + 1000], 0.0)
    assert answer.judgement.outcome == ("bad_response" if answer.judgement.message else "ok")
    return answer.judgement.message


CASES = {
    "an error": (b'{"error": "out of memory"}', JSON, OOM),
    "an untyped error": (b' { "error": {"message": "out of memory"}}', "", OOM),
    "a list of errors": (b'{"errors": ["x"]}', JSON, 'the answer is an error: {"errors": ["x"]}'),
    "no error": (b'{"error": null, "errors": 3, "inner": {"error": "x"}}', JSON, None),
    "cut": (RESULT[:-1], JSON, CUT),
    "cut and untyped": (b'[{"a": 1}', "", CUT),
    "text": (b"[info] {ready}", "", None),
    "a byte order mark": (b"\xef\xbb\xbf" + RESULT, JSON, None),
    "lines": (b'{"a": 1}\n{"a": 2}\n', JSON, None),
    "lines that end badly": (b'{"a": 1}\n{"error": "out of memory"}\n', JSON, OOM),
    "long": (LONG, "", None),
    "long and cut at a brace": (LONG[:-2], "", CUT),
    "long with a brace in its text": (LONG[:-1] + b', "note": "{"}', "", None),
    "long with a late error": (LONG[:-1] + b', "error": "out of memory"}', "", OOM),
    "too deep": (b"[" * 9000, JSON, CUT),
    "compressed": (gzip.compress(LONG), GZIP, None),
    "a compressed error": (gzip.compress(b'{"error": "out of memory"}'), GZIP, OOM),
    "not compressed after all": (RESULT, GZIP, "the answer's compression is damaged"),
    "tensors": (TENSOR + b"\xff{\0\0", BINARY, None),
    "cut tensors": (TENSOR + b"\0", BINARY, "the answer's binary tensors are not the size that it declares"),
}


@pytest.mark.parametrize("needs_result", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_what_is_wrong_with_any_answer(case, needs_result):
    body, headers, expected = CASES[case]
    assert problem(BodyCheck(needs_result=needs_result), body, headers) == expected


def test_only_an_answer_that_promises_no_content_may_lack_it():
    assert problem(BodyCheck(), b"", JSON).startswith(EMPTY)
    assert problem(BodyCheck(), b"\n", JSON).startswith(EMPTY)
    assert problem(BodyCheck(), b"") is None
    assert problem(BodyCheck(), b"", JSON, method="HEAD") is None
    assert problem(BodyCheck(needs_result=True), b"", JSON, status=202) is None
    assert problem(BodyCheck(), b'{"error": "no such gate"}', JSON, status=404) is None


def test_a_download_is_not_kept():
    answer = Answer("GET", frozenset({200}), None, BodyCheck())
    answer.feed(b"HTTP/1.1 200 OK\r\nContent-Length: 1000000\r\n\r\n", 0.0)
    for _ in range(100):
        answer.feed(bytes(10_000), 0.0)
    assert answer.judgement.outcome == "ok" and len(answer.body) == 20_000


def test_a_models_result_must_keep_the_form_that_it_has_had():
    check = BodyCheck(needs_result=True)
    assert problem(check, b"") == EMPTY
    assert "web page" in problem(check, b"<!DOCTYPE html><title>Sign in</title>")
    assert [problem(check, body) for body in (b"tabby", b'{"cat": 1}', b"oops")] == [None, None, CUT]
    assert problem(check, RESULT) is None
    assert 'lacks the "outputs"' in problem(check, b'{"detail": "busy"}')


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"has": ["hits.0.id"], "equals": {"state": "up", "hits.0": {"id": 0}}, "contains": "up"}, None),
        ({"has": ["hits.1"]}, 'the answer has no "hits.1"'),
        ({"has": ["state.x"]}, 'the answer has no "state.x"'),
        ({"has": ["next"]}, 'the answer\'s "next" is null'),
        ({"equals": {"state": "down"}}, 'the answer\'s "state" is not the value in expect_body'),
        ({"contains": "ready"}, "the answer lacks the text in expect_body"),
    ],
)
def test_what_the_user_expects(rule, expected):
    assert problem(BodyCheck(**rule), b'{"state": "up", "hits": [{"id": 0}], "next": null}') == expected


def test_a_user_may_say_what_the_error_field_holds_when_all_is_well():
    assert problem(BodyCheck(equals={"error": "none"}), b'{"error": "none"}') is None


def test_cameras_requests_and_stages_fail_by_their_answers(serve, generator):
    def answering(*bodies):
        server = serve(lambda call: call.reply(bodies[len(server.calls) - 1]))
        return server.url

    error = b'{"error": "out of memory: hunter2-key"}'
    frames = {"kind": "camera", "cameras": 1, "fps": 4, "timeout": "20s"}
    stage = {"url": answering(b"{}", error), "retries": 1, "expect_body": {"has": "token"}}
    jobs = [
        job("gate", url=answering(RESULT, error, b"", RESULT[:9]), headers={"Key": "hunter2-key"}, **frames),
        job("api", url=answering(b'{"up": true}', b"{}"), rate="2/s", expect_body={"equals": {"up": True}}),
        job("unread", url=answering(error), rate="1/s", expect_body={"ignore": True}),
        pipeline({"auth": stage}, rate="1/s"),
    ]
    result = run(generator, jobs)

    assert list(result.of("gate").outcome) == ["ok"] + ["bad_response"] * 3
    assert list(result.of("gate").error[1:]) == [f"{OOM}: REDACTED", EMPTY, CUT]
    assert list(result.of("api").outcome) == ["ok", "bad_response"]
    assert list(result.of("unread").outcome) == ["ok"]
    assert list(attempts(result).outcome) == ["bad_response"] * 2
    assert list(result.of("rag").error) == ["auth: the answer is an error"]


@pytest.mark.parametrize("kind", ["http", "camera"])
def test_an_expected_secret_is_not_saved(kind):
    expected = {"has": ["token"], "equals": {"token": "hush", "up": True, "next": None}}
    saved = WORKLOAD_KINDS[kind].model_validate({"expect_body": expected}).redacted()
    assert saved["expect_body"] == expected | {"equals": {"token": "REDACTED", "up": True, "next": None}}
    assert list(left_out({"workloads": {"w": saved}})) == [
        ("workloads", "w", "expect_body", "equals", "token")
    ]


@pytest.mark.parametrize(
    ("kind", "settings", "why"),
    [
        ("http", {"expect_body": {"has": "a..b"}}, "names no field"),
        ("http", {"expect_body": {"has": "a", "ignore": True}}, "leaves the body unread"),
        ("http", {"expect_body": {"has": "a"}, "method": "head"}, "has no body"),
        ("camera", {"expect_body": {"has": "a"}, "protocol": "grpc"}, "over HTTP"),
    ],
)
def test_an_expectation_that_cannot_be_checked_is_refused(kind, settings, why):
    with pytest.raises(ValidationError, match=why):
        WORKLOAD_KINDS[kind].model_validate(settings)
