"""The limits whose breach triggers a throttle: its own, or the SLOs that can be watched live."""

from collections.abc import Iterator, Mapping, Sequence

from tailfault.mitigations.throttle import Breach
from tailfault.scenario.slos import Slo
from tailfault.store.model import Objective
from tailfault.workloads.workload import Workload


def watched_limits(when: Breach, workloads: Mapping[str, Workload], slos: Sequence[Slo]) -> list[Objective]:
    limits = _own(when, workloads) if when.limits_s() else _from_slos(slos, workloads)
    return [limit for limit in limits if when.workload in (None, limit.workload)]


def _own(when: Breach, workloads: Mapping[str, Workload]) -> Iterator[Objective]:
    for name, workload in workloads.items():
        for metric, limit_s in when.limits_s().items():
            if metric == "latency" or workload.streams:
                limit = {"metric": metric, "percentile": when.at_percentile(), "limit": limit_s * 1e3}
                yield Objective.model_validate({"workload": name, "during": (), **limit})


def _from_slos(slos: Sequence[Slo], workloads: Mapping[str, Workload]) -> Iterator[Objective]:
    for objective in (each for slo in slos if slo.workload in workloads for each in slo.objectives(())):
        deadline_s = workloads[objective.workload].deadline
        if objective.metric == "deadline_misses" and deadline_s:
            percentile = 100 * (1 - objective.limit)
            as_latency = {"metric": "latency", "percentile": percentile, "limit": deadline_s * 1e3}
            yield objective.model_copy(update=as_latency)
        elif objective.metric not in ("jitter", "deadline_misses"):
            yield objective
