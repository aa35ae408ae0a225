"""Seeded, made-up runs whose truth is known: a queueing model of a service, and faults with chosen effects.

run = simulate({"cameras": Unary(), "chat": Stream()}, {"slow": Fault(add_ms=40), "placebo": Fault()})
"""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

from tailfault.records import CONTROL
from tailfault.scenario.schedule import Condition
from tailfault.store.model import (
    Ending,
    FaultInfo,
    Manifest,
    MitigationInfo,
    Objective,
    Origin,
    WorkloadInfo,
)
from tailfault.store.reader import frame_of
from tailfault.store.run import Run
from tailfault.store.tables import SCHEMAS
from tests.analysis.simulated_kinds import Batched, Cameras, Fault, Fix, Pipeline, Stage, Stream, Unary, Users
from tests.analysis.simulated_windows import (
    BULK_BYTES_PER_S,
    bulk_counter,
    deliveries,
    effects,
    hedge,
    shuffled,
    window_of,
)
from tests.analysis.simulated_world import World

__all__ = [
    "BULK_BYTES_PER_S",
    "Batched",
    "Cameras",
    "Fault",
    "Fix",
    "Pipeline",
    "Stage",
    "Stream",
    "Unary",
    "Users",
    "imported",
    "recorded",
    "simulate",
    "slo",
    "stopped",
]


def slo(workload, metric, percentile, limit, during=(CONTROL,)):
    return Objective(workload=workload, metric=metric, percentile=percentile, limit=limit, during=during)


def simulate(
    workloads=None,
    faults=None,
    *,
    seed=1,
    blocks=8,
    window_s=1.5,
    washout_s=0.5,
    warmup_s=3.0,
    duration_s=None,
    timeline=None,
    objectives=(),
    noisy=False,
    hiccups_ms=None,
    controls=2,
    fixes=None,
    builds=None,
):
    """A switchback; or, given `duration_s`, a steady run or a `timeline` of (fault, start_s, end_s).

    `noisy` adds 8% of drift and a one-second slow-down about every 30 s. `hiccups_ms` is the range of the
    pauses, about two a second, that our own processes suffer and record. `builds` says how many times
    as slow as "old" each later build is, or gives its difference as a `Fault`.
    """
    workloads, faults = workloads or {"api": Unary()}, faults or {}
    fixes, builds = fixes or {}, builds or {}
    random = np.random.default_rng(seed)
    if duration_s is None:
        conditions = [Condition()] * controls + conditions_of(faults, fixes, builds)
        mode, windows = "switchback", shuffled(random, conditions, blocks, warmup_s, window_s, washout_s)
        duration_s = windows[-1].washout_end_s
    elif timeline:
        mode = "timeline"
        windows = [window_of(index, None, *event, washout_s) for index, event in enumerate(timeline)]
    else:
        mode, windows = "steady", [window_of(0, None, CONTROL, warmup_s, duration_s, 0)]
    episodes = [(window, fault) for window in windows for fault in effects(window, faults, fixes, builds)]
    world = World(random, windows, episodes, duration_s, noisy, hiccups_ms)
    return run_of(world, windows, workloads, faults, fixes, builds, seed, mode, warmup_s, objectives)


def conditions_of(faults, fixes, builds):
    bases = {CONTROL: Condition()} | {name: Condition.of(name) for name in faults}
    conditions = [bases[name] for name in faults]
    for name, fix in fixes.items():
        conditions += [bases[base]._replace(mitigation=name) for base in fix.against or faults]
    return conditions + [base._replace(build=name) for name in builds for base in bases.values()]


def run_of(world, windows, workloads, faults, fixes, builds, seed, mode, warmup_s, objectives):
    random, duration_s = world.random, world.duration_s
    played = {name: world.play(name, workload) for name, workload in workloads.items()}
    for name, (requests, _) in played.items():
        hedge(random, name, requests, windows, fixes)
    bulk = bulk_counter(windows, fixes, duration_s)
    kind = "bulk_flood" if len(bulk) else "delay"
    manifest = Manifest(
        version="0.1.0",
        name="simulated",
        started_at="2030-01-01T00:00:00Z",
        seed=seed,
        load=2.0,
        lab="two-site",
        mode=mode,
        warmup_s=warmup_s,
        duration_s=duration_s,
        workloads={name: _info(workloads[name], len(requests)) for name, (requests, _) in played.items()},
        faults={
            name: FaultInfo(
                kind="placebo" if fault == Fault() else kind,
                link="wan",
                description=name,
                injected_ms=None if fault.failing else fault.add_ms or None,
            )
            for name, fault in faults.items()
        },
        objectives=tuple(objectives),
        windows=tuple(windows),
        mitigations={
            name: MitigationInfo(
                kind=fix.kind,
                description=f"what {name} does",
                commands={"router-a": (f"tc qdisc add dev wan root {name}",)} if fix.extra is None else {},
            )
            for name, fix in fixes.items()
        },
        builds={name: f"http://127.0.0.1/{name}" for name in ("old", *builds)} if builds else {},
    )
    return Run(
        manifest=manifest,
        request_columns=_frame("requests", [requests for requests, _ in played.values()]),
        gap_columns=_frame("gaps", [gaps for _, gaps in played.values()]),
        stages=_frame("stages", world.attempts),
        telemetry=_frame("telemetry", [world.lag_samples(), bulk]),
        deliveries=tuple(deliveries(windows, faults, fixes, workloads)),
        ending=Ending(how="completed"),
        settled_s=duration_s,
    )


def recorded(latencies_ms, *, objectives=(), workload=None, rate=50, **columns):
    """A steady run of workload "api" with exactly these latencies. None is a timeout."""
    workload = replace(workload or Unary(), rate=rate)
    timed_out = [latency is None for latency in latencies_ms]
    requests = pd.DataFrame(
        {
            "workload": "api",
            "source": 0,
            "due_s": np.arange(len(timed_out)) / rate,
            "lag_ms": 0.0,
            "latency_ms": [1000.0 * workload.timeout_s if ms is None else float(ms) for ms in latencies_ms],
            "outcome": np.where(timed_out, "timeout", "ok"),
        }
        | columns
    )
    duration_s = max(len(requests), 1) / rate
    run = simulate({"api": workload}, duration_s=duration_s, warmup_s=0, objectives=objectives)
    manifest = run.manifest.model_copy(update={"workloads": {"api": _info(workload, len(requests))}})
    return replace(
        run, manifest=manifest, request_columns=_frame("requests", [requests]), gap_columns=_frame("gaps", [])
    )


def stopped(run, at_s, how="interrupted"):
    """The run as it would be if it had been stopped at `at_s`, with its requests in flight interrupted."""
    requests = run.requests[run.requests.due_s < at_s].astype({"outcome": str})
    in_flight = requests.due_s + requests.latency_ms / 1000 > at_s
    requests.loc[in_flight, "outcome"] = "interrupted"
    return replace(
        run,
        request_columns=requests.astype({"outcome": "category"}),
        gap_columns=run.gaps[run.gaps.began_s < at_s],
        telemetry=run.telemetry[run.telemetry.at_s < at_s],
        deliveries=tuple(delivery for delivery in run.deliveries if delivery.ended_s < at_s),
        ending=Ending(how=how),
        settled_s=min([at_s, *requests.due_s[in_flight]]),
    )


def imported(run):
    """The run as another tool's log would give it: no deliveries, no send lag and no telemetry."""
    randomised = run.manifest.mode == "switchback"
    origin = Origin(tool="csv", requests_file="requests.csv", faults_file="faults.csv", randomised=randomised)
    return replace(
        run,
        manifest=run.manifest.model_copy(update={"origin": origin}),
        request_columns=run.requests.assign(lag_ms=np.nan),
        telemetry=_frame("telemetry", []),
        deliveries=(),
    )


def _info(workload, planned):
    streams = isinstance(workload, Stream)
    info = WorkloadInfo(
        kind="llm" if streams else "camera",
        description=f"{workload.rate:g} {'streams' if streams else 'requests'} a second",
        target="the simulated server" if workload.simulated else "http://127.0.0.1:8000",
        simulated=workload.simulated,
        relayed=workload.relayed,
        streams=streams,
        peak_rps=workload.rate / 2,
        offered_rps=workload.rate,
        planned=planned,
        timeout_s=workload.timeout_s,
        deadline_s=workload.deadline_s,
        sources=workload.sources,
    )
    if isinstance(workload, Users):
        unscheduled = {"closed_loop": True, "peak_rps": 0, "offered_rps": 0, "planned": 0}
        return info.model_copy(update={"kind": "locust", "description": "waiting users"} | unscheduled)
    if isinstance(workload, Pipeline):
        return info.model_copy(update={"kind": "pipeline", "stages": tuple(dict(workload.stages))})
    return info


def _frame(name, parts):
    tables = [pa.Table.from_pandas(part, preserve_index=False, nthreads=1) for part in parts if len(part)]
    if not tables:
        return _empty_frame(name).copy()
    return frame_of(pa.concat_tables(tables, promote_options="permissive").replace_schema_metadata(), name)


@cache
def _empty_frame(name):
    return frame_of(SCHEMAS[name].empty_table(), name)
