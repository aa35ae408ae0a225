"""From the controller's orders to what makes the calls, with a route for each call that needs one."""

from collections.abc import Mapping

import gevent

from tailfault.loadgen.worker.caller import Caller, DirectCaller
from tailfault.loadgen.worker.exchange import Order
from tailfault.loadgen.worker.ledger import Ledger
from tailfault.loadgen.worker.pipe import Message
from tailfault.loadgen.worker.pipeline import PipelineCaller, Step
from tailfault.loadgen.worker.pipeline_rehearsal import rehearse
from tailfault.loadgen.worker.routes import Route, plan_routes, preflight


class Unroutable(Exception):
    """A call's host has no address."""


class Cast:
    def __init__(self) -> None:
        self._routes: dict[str, Route] = {}

    def preflight(self, jobs: list[Message], most_addresses: int) -> dict[str, Message]:
        routes = self._routes_for(jobs)
        trials = [gevent.spawn(_try, job, routes, most_addresses) for job in jobs]
        return {name: result for trial in trials for name, result in trial.get().items()}

    def callers(self, jobs: list[Message], ledger: Ledger) -> list[Caller]:
        routes = self._routes_for(jobs)
        return [_pipeline(job, routes, ledger) if "stages" in job else _direct(job, routes) for job in jobs]

    def _routes_for(self, jobs: list[Message]) -> dict[str, Route]:
        """A route outlives its preflight, with the address that answered and its open connection."""
        calls = [call for job in jobs for call in job.get("stages") or [job]]
        keys = [repr((call["name"], call["address"], call["tls_name"])) for call in calls]
        if not all(key in self._routes for key in keys):
            self._routes = dict(zip(keys, plan_routes(calls), strict=True))
        return {call["name"]: self._routes[key] for call, key in zip(calls, keys, strict=True)}


def _try(job: Message, routes: Mapping[str, Route], most_addresses: int) -> dict[str, Message]:
    if "stages" in job:
        return rehearse(job, routes, most_addresses)
    return {job["name"]: preflight(Order.from_message(job), routes[job["name"]], most_addresses)}


def _pipeline(job: Message, routes: Mapping[str, Route], ledger: Ledger) -> PipelineCaller:
    steps = []
    for stage in job["stages"]:
        direct = _direct(stage, routes)
        shape = (frozenset(stage["after"]), stage["copies"], stage["retries"])
        steps.append(Step(stage["stage"], direct.order, direct.send, *shape))
    return PipelineCaller(job["name"], job["timeout_s"], steps, ledger)


def _direct(call: Message, routes: Mapping[str, Route]) -> DirectCaller:
    route = routes[call["name"]]
    if route.pool is None:
        raise Unroutable(f"{call['name']}: {route.problem}")
    return DirectCaller(Order.from_message(call), route.pool)
