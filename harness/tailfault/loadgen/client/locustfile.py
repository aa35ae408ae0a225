"""What the controller says to a locustfile's worker. Each has its own, so that its code disturbs no other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tailfault.errors import BadInput
from tailfault.loadgen.client.orders import Job
from tailfault.loadgen.client.preflight import Preflight, read_preflight
from tailfault.loadgen.client.records import RecordDecoder
from tailfault.loadgen.client.worker import MAX_SILENCE_S, SET_UP_S, WorkerClient
from tailfault.loadgen.messages import ImportLocustfile, LoadWorkloads
from tailfault.nodes.node import Node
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
    order = ImportLocustfile(
        file=str(traffic.file),
        url=traffic.url,
        address=_address(job),
        port_share=port_share,
        users=traffic.users,
        spawn_rate=traffic.spawn_rate,
        timeout_s=traffic.timeout_s,
        secrets=traffic.envelope.secrets,
        other_hosts=traffic.other_hosts,
        count_only=traffic.count_only,
        name=traffic.name,
    )
    answer = worker.child.ask(order, 2 * SET_UP_S)
    if answer.refusal:
        raise BadInput(answer.refusal)
    return replace(read_preflight(answer.trial, traffic), notes=tuple(answer.notes))


def load(worker: WorkerClient, job: Job, has_master: bool) -> None:
    worker.child.send(LoadWorkloads(has_master))
    worker.decoder = RecordDecoder([job.traffic], [np.empty(0, np.uint32)])


def _address(job: Job) -> tuple[str, int]:
    target = job.traffic.target
    address = job.address or (target and (target.host, target.port))
    assert address, "the simulated server's address is always given"
    return address
