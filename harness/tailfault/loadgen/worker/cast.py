"""From the controller's orders to what makes the calls, with a route for each call that needs one."""

from collections.abc import Callable, Mapping
from functools import partial

import gevent

from tailfault.loadgen.copy_rule import CopyRule
from tailfault.loadgen.worker.caller import Caller, DirectCaller
from tailfault.loadgen.worker.exchange import Order
from tailfault.loadgen.worker.ledger import Ledger
from tailfault.loadgen.worker.pipe import Message
from tailfault.loadgen.worker.pipeline import PipelineCaller, Step
from tailfault.loadgen.worker.pipeline_rehearsal import rehearse
from tailfault.loadgen.worker.race import RacingCaller
from tailfault.loadgen.worker.routes import AnyPool, Route, plan_routes, preflight
from tailfault.loadgen.worker.switchboard import Switchboard


class Unroutable(Exception):
    """A call's host has no address."""


class Cast:
    def __init__(self) -> None:
        self._routes: dict[str, Route] = {}

    def preflight(self, jobs: list[Message], most_addresses: int) -> dict[str, Message]:
        routes = self._routes_for(jobs)
        trials = [gevent.spawn(_try, job, routes, most_addresses) for job in _with_diversions(jobs)]
        return {name: result for trial in trials for name, result in trial.get().items()}

    def callers(self, jobs: list[Message], ledger: Ledger) -> list[Caller]:
        routes = self._routes_for(jobs)
        return [_caller(job, routes, ledger) for job in jobs]

    def _routes_for(self, jobs: list[Message]) -> dict[str, Route]:
        """A route outlives its preflight, with the address that answered and its open connection."""
        calls = [call for job in _with_diversions(jobs) for call in job.get("stages") or [job]]
        keys = [repr((call["name"], call["address"], call["tls_name"])) for call in calls]
        if not all(key in self._routes for key in keys):
            self._routes = dict(zip(keys, plan_routes(calls), strict=True))
        return {call["name"]: self._routes[key] for call, key in zip(calls, keys, strict=True)}


def _with_diversions(jobs: list[Message]) -> list[Message]:
    return [*jobs, *(each["job"] for job in jobs for each in job.get("diversions", ()) if each["job"])]


def _try(job: Message, routes: Mapping[str, Route], most_addresses: int) -> dict[str, Message]:
    if "stages" in job:
        return rehearse(job, routes, most_addresses)
    return {job["name"]: preflight(Order.from_message(job), routes[job["name"]], most_addresses)}


def _caller(job: Message, routes: Mapping[str, Route], ledger: Ledger) -> Caller:
    answers: dict[int, bytes] = {}

    def to(target: Message) -> Caller:
        if "stages" in target:
            return _pipeline(job["name"], target, routes, ledger)
        return DirectCaller(
            Order.from_message(target | {"salt": job["salt"]}), _pool(target, routes), answers
        )

    def way(diversion: Message) -> Callable[[], Caller]:
        if diversion["rule"] is None:
            other = to(diversion["job"])
            return lambda: other
        assert isinstance(usual, DirectCaller)
        rule, target = CopyRule(*diversion["rule"]), diversion["job"]
        order, pool = to(target).order if target else usual.order, _pool(target or job, routes)
        pools = [pool if target and not copy else pool.apart() for copy in range(rule.most)]
        return partial(RacingCaller, usual, [DirectCaller(order, each, answers) for each in pools], rule)

    usual = to(job)
    if "stretches" not in job:
        return usual
    ways = [way(diversion) for diversion in job["diversions"]]
    return Switchboard(usual, [ways[number] for number in job["stretches"]], job["changes"])


def _pipeline(name: str, job: Message, routes: Mapping[str, Route], ledger: Ledger) -> PipelineCaller:
    steps = []
    for stage in job["stages"]:
        order, pool = Order.from_message(stage), _pool(stage, routes)
        pool.sweeper = None  # the next stage must not wait for a round
        shape = (frozenset(stage["after"]), stage["copies"], stage["retries"])
        steps.append(Step(stage["stage"], order, pool.send, *shape))
    return PipelineCaller(name, job["timeout_s"], steps, ledger)


def _pool(call: Message, routes: Mapping[str, Route]) -> AnyPool:
    route = routes[call["name"]]
    if route.pool is None:
        raise Unroutable(f"{call['name']}: {route.problem}")
    return route.pool
