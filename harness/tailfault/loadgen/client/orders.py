"""A workload as the controller plans it, and from that what a worker is told about it."""

import secrets
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tailfault.loadgen.messages import (
    BodyRule,
    CallSpec,
    CopyRule,
    DiversionSpec,
    JobSpec,
    PipelineSpec,
    StageSpec,
    TlsTerms,
    WorkloadSpec,
)
from tailfault.workloads.traffic import Envelope, Traffic


@dataclass(frozen=True)
class Job:
    traffic: Traffic
    address: tuple[str, int] | None = None
    """Where to connect in place of the URL's own host. Host and SNI stay the URL's."""
    stages: "tuple[Job, ...]" = ()
    """One for each stage of a pipeline."""
    diversions: "tuple[Diversion, ...]" = ()

    @property
    def routes(self) -> "tuple[Job, ...]":
        """Itself, and wherever else its requests may go."""
        return (self, *(each.job for each in self.diversions if each.job))

    def stretches(self) -> tuple[list[int], NDArray[np.uint32]]:
        """Each span's diversion, by position; and each request's span, counted from 1, or 0 for none."""
        diversions: list[int] = []
        stretch_of = np.zeros(len(self.traffic.due_s), np.uint32)
        for position, diversion in enumerate(self.diversions):
            for first, stop in np.searchsorted(self.traffic.due_s, diversion.spans_s):
                diversions.append(position)
                stretch_of[first:stop] = len(diversions)
        return diversions, stretch_of

    def may_copy(self) -> NDArray[np.bool_]:
        """For each request, whether it is due under a rule for copies."""
        diversions, stretch_of = self.stretches()
        return np.array([False, *(self.diversions[each].rule is not None for each in diversions)])[stretch_of]


@dataclass(frozen=True)
class Diversion:
    """Requests due in the spans go to `job` instead; or, under a `rule`, their copies do."""

    spans_s: tuple[tuple[float, float], ...]
    job: Job | None = None
    """With the same arrivals and a name of its own. None sends copies where the original went."""
    rule: CopyRule | None = None


def spec_for(job: Job, trial: bool) -> WorkloadSpec:
    """`trial` asks for the preflight's one request in place of the run's."""
    diversions = [
        DiversionSpec(_job_spec(each.job, trial) if each.job else None, each.rule) for each in job.diversions
    ]
    if trial or not diversions:
        return WorkloadSpec(_job_spec(job, trial), diversions)
    stretches, stretch_of = job.stretches()
    firsts = np.flatnonzero(np.diff(stretch_of, prepend=0))
    changes = np.column_stack([firsts, stretch_of[firsts]]).tolist()
    return WorkloadSpec(_job_spec(job, trial), diversions, stretches, changes)


def _job_spec(job: Job, trial: bool) -> JobSpec:
    traffic = job.traffic
    if not traffic.stages:
        return _call_spec(job, trial)
    stages = [
        StageSpec(stage.name, _call_spec(call, trial), stage.after, stage.copies, stage.retries)
        for stage, call in zip(traffic.stages, job.stages, strict=True)
    ]
    return PipelineSpec(traffic.name, traffic.timeout_s, stages)


def _call_spec(job: Job, trial: bool) -> CallSpec:
    traffic, target = job.traffic, job.traffic.target
    address = job.address or ((target.host, target.port) if target else None)
    if address is None:
        raise ValueError(f"{traffic.name} is for the simulated server, so its job needs an address")
    return CallSpec(
        name=traffic.name,
        address=address,
        tls=_tls_terms(traffic.envelope),
        protocol=traffic.envelope.protocol,
        method=traffic.envelope.method,
        script=traffic.preflight if trial else traffic.script,
        salt=secrets.randbits(32),
        timeout_s=traffic.timeout_s,
        streams=traffic.streams,
        whole_answer=traffic.whole_answer,
        statuses=traffic.statuses,
        body_rule=_body_rule(traffic),
        secrets=traffic.envelope.secrets,
    )


def _body_rule(traffic: Traffic) -> BodyRule | None:
    expected = traffic.expect_body
    if expected is None or expected.ignore:
        return None
    return BodyRule(expected.has or (), expected.equals or {}, expected.contains or "", traffic.needs_result)


def _tls_terms(envelope: Envelope) -> TlsTerms | None:
    if envelope.target is None or envelope.target.scheme != "https":
        return None
    alpn = "h2" if envelope.protocol == "grpc" else "http/1.1"
    return TlsTerms(envelope.target.host, alpn, envelope.certificates)
