"""Turns the controller's jobs into callers: direct ones, pipelines, and those that divert or copy."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tailfault.loadgen.copy_rule import CopyRule
from tailfault.loadgen.worker.callers import Caller, DirectCaller, DivertingCaller
from tailfault.loadgen.worker.exchange import RequestOrder
from tailfault.loadgen.worker.pipe import Message
from tailfault.loadgen.worker.pipeline import PipelineCaller, PipelineStep
from tailfault.loadgen.worker.pool import Pool
from tailfault.loadgen.worker.race import RacingCaller
from tailfault.loadgen.worker.records import RecordBuffer
from tailfault.loadgen.worker.routes import Route
from tailfault.loadgen.worker.session import CannotLoad


def callers_for(jobs: Sequence[Message], routes: Mapping[str, Route], records: RecordBuffer) -> list[Caller]:
    """Raises CannotLoad if a call's host has no address."""
    return [_caller(job, routes, records) for job in jobs]


def _caller(job: Message, routes: Mapping[str, Route], records: RecordBuffer) -> Caller:
    answers: dict[int, bytes] = {}

    def to(target: Message) -> Caller:
        if "stages" in target:
            return _pipeline(job["name"], target, routes, records)
        return DirectCaller(
            RequestOrder.from_message(target | {"salt": job["salt"]}), _pool(target, routes), answers
        )

    def caller_maker(diversion: Message) -> Callable[[], Caller]:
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
    makers = [caller_maker(diversion) for diversion in job["diversions"]]
    return DivertingCaller(usual, [makers[number] for number in job["stretches"]], job["changes"])


def _pipeline(name: str, job: Message, routes: Mapping[str, Route], records: RecordBuffer) -> PipelineCaller:
    steps = []
    for stage in job["stages"]:
        order, pool = RequestOrder.from_message(stage), _pool(stage, routes)
        pool.poller = None  # the next stage must not wait for a round
        shape = (frozenset(stage["after"]), stage["copies"], stage["retries"])
        steps.append(PipelineStep(stage["stage"], order, pool.send, *shape))
    return PipelineCaller(name, job["timeout_s"], steps, records)


def _pool(call: Message, routes: Mapping[str, Route]) -> Pool:
    route = routes[call["name"]]
    if route.pool is None:
        raise CannotLoad(f"{call['name']}: {route.problem}")
    return route.pool
