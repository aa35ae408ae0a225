"""What the controller says to a locustfile's worker. Each has its own, so that its code disturbs no other."""

from collections.abc import Sequence

import numpy as np

from tailfault.errors import BadInput
from tailfault.loadgen.client.orders import Job
from tailfault.loadgen.client.preflight import Preflight, WorkloadSelector
from tailfault.loadgen.client.records import RecordDecoder
from tailfault.loadgen.client.worker import MAX_SILENCE_S, SET_UP_S, WorkerClient
from tailfault.nodes.node import Node
from tailfault.records import Outcome
from tailfault.workloads.locustfile import LocustTraffic

_WORKER = "tailfault.loadgen.locust.locustfile"


def share_a_port(jobs: Sequence[Job]) -> bool:
    """Whether only source ports can tell some locustfile's packets from another workload's."""
    ports = [_address(call)[1] for job in jobs for route in job.routes for call in route.stages or (route,)]
    return any(ports.count(_address(job)[1]) > 1 for job in jobs if job.traffic.closed_loop)


def start(node: Node, job: Job) -> WorkerClient:
    child = node.start(f"the locustfile of {job.traffic.name}", _WORKER)
    # A client that gevent cannot patch holds up the whole process until its answer comes.
    return WorkerClient(child, child.name, MAX_SILENCE_S + job.traffic.timeout_s)


def preflight(worker: WorkerClient, job: Job, port_share: tuple[int, int] | None) -> Preflight:
    """Raises BadInput if the file cannot be run. `port_share` is its number, and the number of shares."""
    traffic = job.traffic
    assert isinstance(traffic, LocustTraffic)
    order = {
        "file": str(traffic.file),
        "url": traffic.url,
        "address": _address(job),
        "port_share": port_share,
        "users": traffic.users,
        "spawn_rate": traffic.spawn_rate,
        "timeout_s": traffic.timeout_s,
        "secrets": traffic.envelope.secrets,
        "other_hosts": traffic.other_hosts,
        "count_only": traffic.count_only,
        "name": traffic.name,
    }
    worker.child.send({"type": "preflight", **order})
    answer = worker.child.expect("preflight", 2 * SET_UP_S)
    if "refusal" in answer:
        raise BadInput(answer["refusal"])
    address, ports = answer["address"], answer["source_ports"]
    return Preflight(
        outcome=Outcome.CONNECT_ERROR if answer["problem"] else Outcome.OK,
        status=None,
        message=answer["problem"],
        latency_s=0.0,
        ttft_s=None,
        notes=tuple(answer["notes"]),
        selector=address and WorkloadSelector(address[0], address[1], ports and (ports[0], ports[1])),
    )


def load(worker: WorkerClient, job: Job, has_master: bool) -> None:
    worker.child.send({"type": "load", "duration_s": job.traffic.duration_s, "has_master": has_master})
    worker.decoder = RecordDecoder([job.traffic], [np.empty(0, np.uint32)])


def _address(job: Job) -> tuple[str, int]:
    target = job.traffic.target
    address = job.address or (target and (target.host, target.port))
    assert address, "the simulated server's address is always given"
    return address
