"""Turns the controller's jobs into callers: direct ones, pipelines, and those that divert or copy."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from tailfault.loadgen.messages import CallSpec, DiversionSpec, JobSpec, PipelineSpec, WorkloadSpec
from tailfault.loadgen.worker.callers import Caller, DirectCaller, DivertingCaller
from tailfault.loadgen.worker.exchange import RequestOrder
from tailfault.loadgen.worker.pipeline import PipelineCaller, PipelineStep
from tailfault.loadgen.worker.pool import Pool
from tailfault.loadgen.worker.race import RacingCaller
from tailfault.loadgen.worker.records import RecordBuffer
from tailfault.loadgen.worker.routes import Route
from tailfault.loadgen.worker.session import CannotLoad


def callers_for(
    workloads: Sequence[WorkloadSpec], routes: Mapping[str, Route], records: RecordBuffer
) -> list[Caller]:
    """Raises CannotLoad if a call's host has no address."""
    return [_caller(workload, routes, records) for workload in workloads]


def _caller(workload: WorkloadSpec, routes: Mapping[str, Route], records: RecordBuffer) -> Caller:
    job = workload.job
    answers: dict[int, bytes] = {}

    def to(target: JobSpec) -> Caller:
        if isinstance(target, PipelineSpec):
            return _pipeline(job.name, target, routes, records)
        assert isinstance(job, CallSpec)
        return DirectCaller(RequestOrder.of(target, job.salt), _pool(target, routes), answers)

    def caller_maker(diversion: DiversionSpec) -> Callable[[], Caller]:
        target, rule = diversion
        if rule is None:
            other = to(target or job)
            return lambda: other
        assert isinstance(usual, DirectCaller)
        order, pool = to(target).order if target else usual.order, _pool(target or job, routes)
        pools = [pool if target and not copy else pool.apart() for copy in range(rule.most)]
        return partial(RacingCaller, usual, [DirectCaller(order, each, answers) for each in pools], rule)

    usual = to(job)
    if not workload.diversions:
        return usual
    return DivertingCaller(usual, [caller_maker(diversion) for diversion in workload.diversions])


def _pipeline(
    name: str, job: PipelineSpec, routes: Mapping[str, Route], records: RecordBuffer
) -> PipelineCaller:
    steps = []
    for stage in job.stages:
        order, pool = RequestOrder.of(stage.call), _pool(stage.call, routes)
        pool.poller = None  # the next stage must not wait for a round
        shape = (frozenset(stage.after), stage.copies, stage.retries)
        steps.append(PipelineStep(stage.name, order, pool.send, *shape))
    return PipelineCaller(name, job.timeout_s, steps, records)


def _pool(call: JobSpec, routes: Mapping[str, Route]) -> Pool:
    route = routes[call.name]
    if route.pool is None:
        raise CannotLoad(f"{call.name}: {route.problem}")
    return route.pool
