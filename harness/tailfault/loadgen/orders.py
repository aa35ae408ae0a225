"""What a worker is told about a workload. It never reads the user's files, since it may be remote."""

import json
import secrets
from dataclasses import asdict, dataclass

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


def order_for(job: Job, trial: bool) -> Message:
    """`trial` asks for the preflight's one request in place of the run's."""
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
        "script": script.to_message(),
    }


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
