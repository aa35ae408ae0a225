"""The server's answers in conversations that are still going on. A turn never waits for one."""

import json

from tailfault.loadgen.worker.exchange import Exchange
from tailfault.records import Outcome
from tailfault.workloads.script import ChatScript


class History:
    def __init__(self, script: ChatScript, answers: dict[int, bytes]) -> None:
        self._script = script
        self._continued = {number - 1 for number in script.requests.previous if number}
        self._answers = answers
        """Escaped for JSON, and empty until the answer has come."""

    def request(self, index: int, salt: int) -> bytes:
        request = self._script.request(index, salt, self._answers)
        if index in self._continued:
            self._answers[index] = b""
        else:
            for earlier in self._script.conversation(index):
                self._answers.pop(earlier, None)
        return request

    def before(self, index: int) -> dict[int, bytes]:
        turns = self._script.conversation(index)[:-1]
        return {turn: self._answers[turn] for turn in turns if self._answers.get(turn)}

    def listen_to(self, exchange: Exchange) -> None:
        if exchange.index in self._answers and exchange.answer.stream:
            exchange.answer.stream.said = []

    def hear(self, exchange: Exchange) -> None:
        stream = exchange.answer.stream
        if exchange.index in self._answers and exchange.outcome is Outcome.OK and stream and stream.said:
            text = json.dumps("".join(stream.said), ensure_ascii=False)[1:-1]
            self._answers[exchange.index] = text.encode(errors="replace")
