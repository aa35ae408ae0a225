"""What a worker is told about a workload. It never reads the user's files, since it may be remote."""

import json
import secrets
from dataclasses import asdict, dataclass

import numpy as np
from numpy.typing import NDArray

from tailfault.loadgen.copy_rule import CopyRule
from tailfault.nodes.child import Message
from tailfault.workloads.script import Script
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


def order_for(job: Job, trial: bool) -> Message:
    """`trial` asks for the preflight's one request in place of the run's."""
    order = _route_order(job, trial)
    if job.diversions:
        order["diversions"] = [
            {"job": each.job and _route_order(each.job, trial), "rule": each.rule} for each in job.diversions
        ]
    if job.diversions and not trial:
        stretches, stretch_of = job.stretches()
        changes = np.flatnonzero(np.diff(stretch_of, prepend=0))
        order |= {"stretches": stretches, "changes": np.column_stack([changes, stretch_of[changes]]).tolist()}
    return order


def _route_order(job: Job, trial: bool) -> Message:
    traffic = job.traffic
    if not traffic.stages:
        return _call_order(job, traffic.preflight if trial else traffic.script)
    stages = [
        order_for(call, trial)
        | {"stage": stage.name, "after": stage.after, "copies": stage.copies, "retries": stage.retries}
        for stage, call in zip(traffic.stages, job.stages, strict=True)
    ]
    return {"name": traffic.name, "timeout_s": traffic.timeout_s, "stages": stages}


def _call_order(job: Job, script: Script) -> Message:
    traffic, target = job.traffic, job.traffic.target
    address = job.address or (target and (target.host, target.port))
    if address is None:
        raise ValueError(f"{traffic.name} is for the simulated server, so its job needs an address")
    return {
        "name": traffic.name,
        "address": address,
        "tls_name": _tls_terms(traffic.envelope),
        "protocol": traffic.envelope.protocol,
        "method": traffic.envelope.method,
        "secrets": traffic.envelope.secrets,
        "timeout_s": traffic.timeout_s,
        "streams": traffic.streams,
        "whole_answer": traffic.whole_answer,
        # Sets these prompts apart from an earlier run's. Workers that share an order share its prefixes.
        "salt": secrets.randbits(32),
        "statuses": traffic.statuses,
        "body_check": _body_check(traffic),
        "script": script.to_message(),
    }


def _body_check(traffic: Traffic) -> Message | None:
    """The fields of a `BodyCheck`."""
    expected = traffic.expect_body
    if expected is None or expected.ignore:
        return None
    return expected.model_dump(exclude_none=True, exclude={"ignore"}) | {"needs_result": traffic.needs_result}


def _tls_terms(envelope: Envelope) -> str | None:
    """All that a handshake needs, as one value that only `worker.tls` looks into. It may hold a key."""
    if envelope.target is None or envelope.target.scheme != "https":
        return None
    terms = {
        "server_name": envelope.target.host,
        "alpn": "h2" if envelope.protocol == "grpc" else "http/1.1",
        "certificates": asdict(envelope.certificates),
    }
    return json.dumps(terms)
