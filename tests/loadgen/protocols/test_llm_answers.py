"""Answers that are not streamed, and conversations that carry the server's own words."""

import json

import pytest

from tailfault.loadgen.protocols.answer import Answer
from tailfault.loadgen.protocols.completions import WholeCompletion
from tests.loadgen.driving import job, run
from tests.loadgen.server import DONE, FINISH, token

USAGE = {"prompt_tokens": 7, "completion_tokens": 3}


def splits(data):
    return [[data[:position], data[position:]] for position in range(len(data) + 1)]


@pytest.mark.parametrize(
    ("embeds", "body", "problem"),
    [
        (False, {"choices": [{"message": {"content": "caf\u00e9"}}], "usage": USAGE}, None),
        (False, {"choices": [{"text": "a"}]}, None),
        (True, {"data": [{"embedding": [0.0]}]}, None),
        (False, "", "the answer is empty"),
        (False, {"error": {"message": "out of memory"}}, "the answer is an error: out of memory"),
        (False, {"choices": [{"message": {"content": ""}}]}, "the answer holds no token"),
        (False, {"choices": [{"text": "a", "finish_reason": "abort"}]}, '"abort"'),
        (False, "<html>Sign in</html>", "not in OpenAI's format"),
        (False, [1], "not in OpenAI's format"),
        (True, {"data": [{"embedding": []}]}, "holds no embedding"),
    ],
)
def test_a_200_is_judged_by_its_body_at_every_split(embeds, body, problem):
    data = (body if isinstance(body, str) else json.dumps(body, ensure_ascii=False)).encode()
    for pieces in splits(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(data), data)):
        answer = Answer("POST", frozenset({200}), WholeCompletion(embeds))
        for piece in pieces:
            answer.feed(piece, 1.0)
        assert answer.judgement.outcome == ("bad_response" if problem else "ok")
        assert (problem or "") in (answer.judgement.message or "")


def test_llama_servers_refusal_of_an_unstreamed_request_reads_the_same_at_every_split(shared):
    for pieces in splits((shared / "wire/llama-chat-overflow.response.raw").read_bytes()):
        answer = Answer("POST", frozenset({200}), WholeCompletion(embeds=False))
        for piece in pieces:
            answer.feed(piece, 1.0)
        assert answer.judgement.outcome == "http_error" and "context size" in answer.judgement.message


def test_unstreamed_answers_record_usage_and_no_token_times(serve, generator):
    def answer(call):
        if "embeddings" in call.line:
            call.reply(json.dumps({"data": [{"embedding": [1]}], "usage": {"prompt_tokens": 9}}).encode())
        else:
            call.reply(json.dumps({"choices": [{"message": {"content": "a"}}], "usage": USAGE}).encode())

    common = {"kind": "llm", "url": serve(answer).url, "rate": "4/s"}
    result = run(generator, [job("chat", stream=False, **common), job("embed", api="embeddings", **common)])
    chat, embed = result.of("chat"), result.of("embed")

    assert list(result.requests.outcome) == ["ok"] * 8
    assert set(zip(chat.input_tokens, chat.output_tokens, chat.tokens_from, strict=True)) == {(7, 3, "usage")}
    assert set(embed.input_tokens) == {9} and embed.output_tokens.isna().all()
    assert result.requests.ttft_ms.isna().all() and result.gaps.empty


@pytest.mark.parametrize("streamed", [True, False])
def test_a_turn_carries_the_answers_that_have_come_and_waits_for_none(serve, generator, streamed):
    def answer(call):
        if len(json.loads(call.body)["messages"]) == 3:
            call.wait_for_close()
        elif streamed:
            call.stream(token('Say "'), token("caf\u00e9\n"), FINISH, DONE)
        else:
            call.reply(json.dumps({"choices": [{"message": {"content": 'Say "caf\u00e9\n'}}]}).encode())

    server = serve(answer)
    settings = {"rate": "1/s", "turns": 3, "turn_gap": "0s", "max_tokens": 5, "timeout": "2s"}
    result = run(generator, [job("chat", 3, kind="llm", url=server.url, stream=streamed, **settings)])
    history = [message["content"] for message in json.loads(server.calls[2].body)["messages"]]

    assert list(result.requests.outcome) == ["ok", "timeout", "ok"]
    assert history[1] == 'Say "caf\u00e9\n'
    assert [len(word) for word in history[3].split()] == [3] * 5
