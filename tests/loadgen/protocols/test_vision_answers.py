import pytest

from tailfault.loadgen.protocols.answer import Answer
from tailfault.loadgen.protocols.body_check import BodyCheck
from tailfault.records import Outcome


@pytest.mark.parametrize(
    ("capture", "judgement"),
    [
        ("kserve-binary-fp32", (Outcome.OK, None)),
        ("mlserver-json-b64jpeg", (Outcome.OK, None)),
        ("mlserver-binary-fp32", (Outcome.HTTP_ERROR, "HTTP 500: Internal Server Error")),
    ],
)
def test_real_vision_servers_answers_at_every_split(shared, capture, judgement):
    raw = (shared / f"wire/{capture}.response.raw").read_bytes()
    for split in range(1, len(raw)):
        answer = Answer("POST", frozenset({200}), None, BodyCheck(needs_result=True))
        answer.feed(raw[:split], 0.0)
        assert answer.judgement is None
        answer.feed(raw[split:], 0.0)
        assert (answer.judgement.outcome, answer.judgement.message) == judgement
        assert (answer.body, answer.reusable) == (raw.partition(b"\r\n\r\n")[2], False)
