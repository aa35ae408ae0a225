import json
import time

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tailfault.loadgen.client.orders import Job
from tailfault.records import Outcome
from tailfault.workloads.pipeline.pipeline import Pipeline
from tailfault.workloads.pipeline.placeholders import filled
from tailfault.workloads.workload import Grid
from tests.loadgen.driving import run
from tests.loadgen.server import DONE, FINISH, token


def pipeline(stages, **settings):
    return Pipeline.model_validate({"rate": "5/s", "arrivals": "constant", "stages": stages, **settings})


def job(stages, **settings):
    traffic = pipeline(stages, **settings).traffic("rag", 1, Grid(1), seed=1)
    return Job(traffic, None, tuple(Job(stage.call) for stage in traffic.stages))


def attempts(result):
    return pa.concat_tables(update.stages for update in result.updates).to_pandas()


def answering(body, after_s=0.0):
    def script(call):
        time.sleep(after_s)
        call.reply(json.dumps(body).encode())

    return script


def test_stages_wait_for_each_other_fan_out_and_hand_fields_on(serve, generator):
    auth = serve(answering({"token": "a b/c", "groups": [1, 2]}, 0.1))
    shards, guard = serve(answering({"hits": ['say "hi"']}, 0.2)), serve(answering({}, 0.2))
    model = serve(lambda call: call.stream(0.1, token(), 0.02, token(), FINISH, DONE))
    search = {"path": "/{{copy}}?t={{auth.token}}", "headers": {"X-User": "{{ auth.token }}"}, "fan_out": 3}
    stages = {
        "auth": {"url": auth.url},
        "search": {"url": shards.url, "body": {"groups": "{{auth.groups}}"}, **search},
        "guard": {"url": guard.url, "after": "auth"},
        "model": {"url": model.url, "prompt": "Use {{search.2.hits.0}}.", "after": ["search", "guard"]},
    }

    result = run(generator, [job(stages)])

    assert result.requests.outcome.tolist() == ["ok"] * 5
    assert 400 <= result.requests.ttft_ms.median() < 590
    assert result.requests.output_tokens.tolist() == [2] * 5
    assert attempts(result).stage.value_counts().to_dict() == {
        "auth": 5,
        "search": 15,
        "guard": 5,
        "model": 5,
    }
    assert {call.line.split()[1] for call in shards.calls} == {f"/{n}?t=a%20b%2Fc" for n in range(3)}
    assert json.loads(shards.calls[0].body) == {"groups": [1, 2]}
    assert shards.calls[0].headers["x-user"] == "a b/c"
    prompts = {json.loads(call.body)["messages"][0]["content"] for call in model.calls}
    assert len(prompts) == 5 and all(prompt.endswith('] Use say "hi".') for prompt in prompts)


def test_a_stage_is_retried_after_its_own_timeout(serve, generator):
    slow_once = serve(lambda call: call.wait_for_close() if len(slow_once.calls) == 1 else call.reply())

    result = run(
        generator, [job({"a": {"url": slow_once.url, "timeout": "300ms", "retries": 1}}, rate="1/s")]
    )

    assert attempts(result)[["attempt", "outcome"]].values.tolist() == [[0, "timeout"], [1, "ok"]]
    assert result.requests.outcome[0] == "ok" and result.requests.latency_ms[0] >= 299


@pytest.mark.parametrize(("status", "tries"), [(503, 3), (403, 1)])
def test_a_stage_that_gives_up_ends_the_request_and_cancels_the_rest(serve, generator, status, tries):
    failing, hanging = (
        serve(lambda call: call.reply(b"bad token sk-1", status)),
        serve(lambda call: call.wait_for_close()),
    )
    stages = {
        "hangs": {"url": hanging.url},
        "fails": {"url": failing.url, "retries": 2, "after": []},
        "never": {"url": failing.url},
    }

    result = run(generator, [job(stages, rate="1/s")])

    assert result.requests[["outcome", "error"]].values.tolist() == [["http_error", f"fails: HTTP {status}"]]
    assert attempts(result).outcome.tolist() == ["http_error"] * tries + ["interrupted"]


def test_the_whole_times_out_and_names_the_stage(serve, generator):
    hanging = serve(lambda call: call.wait_for_close())

    result = run(generator, [job({"index": {"url": hanging.url}}, timeout="200ms")])

    assert set(result.requests.error) == {"timed out in index"}
    assert attempts(result).outcome.tolist() == ["timeout"] * 5


def test_a_missing_field_is_found_by_the_preflight_and_fails_a_request(serve, generator):
    server = serve(answering({"token": "t"}))
    jobs = [job({"auth": {"url": server.url}, "next": {"url": server.url, "body": "{{auth.tokn}}"}})]

    trials = generator.preflight(jobs)

    assert trials["rag"].outcome is Outcome.BAD_RESPONSE and 'has no "tokn"' in trials["rag"].message
    assert trials["rag/auth"].selector.source_ports != trials["rag/next"].selector.source_ports
    assert len(server.calls) == 2
    assert set(run(generator, jobs).requests.outcome) == {"bad_response"}


@given(st.text())
def test_an_answer_cannot_change_the_form_of_a_request(value):
    stage = {"path": "/{{a}}", "headers": {"X": "{{a}}"}, "body": {"whole": "{{a}}", "part": "<{{a}}>"}}
    request = job({"a": {}, "b": stage}).stages[1].traffic.script.request(0)

    head, _, body = filled(request, {"a": value}).partition(b"\r\n\r\n")

    assert head.count(b"\n") == request.partition(b"\r\n\r\n")[0].count(b"\n")
    assert len(head.split(b"\r\n")[0].split(b" ")) == 3
    assert head.endswith(b"Content-Length: %d" % len(body))
    assert json.loads(body) == {"whole": value, "part": f"<{value}>"}


@pytest.mark.parametrize(
    ("stages", "why"),
    [
        ({"a": {"after": "b"}, "b": {}}, 'no stage "b" is written before it'),
        ({"a": {}, "b": {"after": [], "body": "{{a.x}}"}}, "names nothing that comes before it"),
        ({"a": {"body": "{{prompt}}"}}, "give the pipeline `prompts`"),
        ({"a": {"prompt": "hi"}, "b": {}}, "must come after all the others"),
        ({"a": {"rate": "1/s"}}, "whole pipeline"),
    ],
)
def test_a_chain_that_cannot_work_is_refused(stages, why):
    with pytest.raises(ValidationError, match=why):
        pipeline(stages)


def test_a_saved_pipeline_keeps_its_placeholders_and_loses_its_secrets():
    secrets = {
        "headers": {"Authorization": "Bearer {{a.t}}", "X-Key": "hush"},
        "body": {"token": "{{a.t}}", "password": "hush"},
    }
    saved = pipeline({"a": {}, "b": secrets}).redacted()

    assert "hush" not in str(saved) and str(saved).count("{{a.t}}") == 2
    assert Pipeline.model_validate(saved).redacted() == saved


def test_a_stage_takes_a_secret_from_the_environment_and_no_error_echoes_a_token(
    serve, generator, monkeypatch
):
    monkeypatch.setenv("TEST_SECRET", "hush")
    auth = serve(answering({"token": "handed-on"}))
    model = serve(lambda call: call.stream(b'data: {"error": "bad handed-on"}\n\n', DONE))
    stages = {
        "auth": {"url": auth.url, "body": {"secret": "${TEST_SECRET}", "code": "${lower}"}},
        "model": {"url": model.url, "prompt": "hi", "headers": {"Cookie": "sid={{auth.token}}"}},
    }

    trials, result = generator.preflight([job(stages)]), run(generator, [job(stages)])

    assert json.loads(auth.calls[0].body) == {"secret": "hush", "code": "${lower}"}
    assert set(result.requests.outcome) == {"stream_error"}
    assert "handed-on" not in f"{trials} {set(result.requests.error)}"
    assert "REDACTED" not in str(pipeline(stages).redacted())
