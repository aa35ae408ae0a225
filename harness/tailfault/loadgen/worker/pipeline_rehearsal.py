"""A pipeline's preflight: one request to each stage in turn, with real answers handed on."""

from array import array
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from tailfault.loadgen.worker.exchange import Exchange, Order
from tailfault.loadgen.worker.pipe import Message
from tailfault.loadgen.worker.pipeline import KEPT_BYTES, answer_in, in_our_own_words
from tailfault.loadgen.worker.routes import Route, preflight
from tailfault.records import Outcome
from tailfault.workloads.pipeline.placeholders import Unfilled, filled
from tailfault.workloads.script import FixedScript


class _Blank(dict[str, Any]):
    """Stands for an answer that never came, so that the later stages' routes are still tried."""

    def __missing__(self, key: str) -> "_Blank":
        return self


def rehearse(job: Message, routes: Mapping[str, Route], most_addresses: int) -> dict[str, Message]:
    """Each stage's result, and the whole's, which fails only for a placeholder that no answer fills."""
    results: dict[str, Message] = {}
    sources: dict[str, Any] = {"request": "preflight", "copy": 0}
    mistake, waited_s = None, 0.0
    sent: list[Exchange] = []

    def keep_answer(exchange: Exchange) -> None:
        exchange.answer.kept_bytes = KEPT_BYTES
        sent.append(exchange)

    for stage in job["stages"]:
        order, route = Order.from_message(stage), routes[stage["name"]]
        try:
            request = filled(order.script.request(0), sources)
        except Unfilled as error:
            mistake = mistake or f"{stage['stage']} can't be filled in: {error}"
            request = filled(order.script.request(0), dict.fromkeys(sources, _Blank()))
        order = replace(order, script=FixedScript((request,), array("I", [0])))
        result = results[stage["name"]] = preflight(order, route, most_addresses, keep_answer)
        result["message"] = in_our_own_words(result["outcome"], result["status"], result["message"])
        if not all(each["outcome"] is Outcome.OK for each in results.values() if each is not result):
            result["status"] = None  # it was sent blanks, so its refusal shows no mistake of the user's
        answer = answer_in(sent[-1].answer.body) if result["outcome"] is Outcome.OK else _Blank()
        sources[stage["stage"]] = [answer] * stage["copies"] if stage["copies"] > 1 else answer
        waited_s += result["ttft_s"] or result["latency_s"]
    outcome = Outcome.BAD_RESPONSE if mistake else Outcome.OK
    whole = {"outcome": outcome, "message": mistake or "", "latency_s": waited_s, "ttft_s": None}
    return {job["name"]: {**result, **whole, "address": None, "tokens": None}, **results}
