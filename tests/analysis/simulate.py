"""Seeded, made-up runs whose truth is known: a queueing model of a service, and faults with chosen effects.

run = simulate({"cameras": Unary(), "chat": Stream()}, {"slow": Fault(add_ms=40), "placebo": Fault()})
"""

from bisect import bisect
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

from tailfault.records import CONTROL, LAG_SERIES, call_name
from tailfault.scenario.conditions import Condition
from tailfault.store.model import (
    Delivery,
    Ending,
    FaultInfo,
    Manifest,
    MitigationInfo,
    Objective,
    Origin,
    Window,
    WorkloadInfo,
)
from tailfault.store.reader import frame_of
from tailfault.store.run import Run
from tailfault.store.tables import SCHEMAS


@dataclass(frozen=True)
class Unary:
    """Poisson arrivals at one FIFO server. The defaults give 60% load and a p99 of about 40 ms."""

    rate: float = 200
    service_ms: float = 3
    path_ms: float = 10
    timeout_s: float = 1
    deadline_s: float | None = None
    sources: int = 1
    failing: float = 0
    """The share of requests that fail with no fault."""
    simulated: bool = True
    relayed: bool = False


@dataclass(frozen=True)
class Batched(Unary):
    """A server that waits `linger_ms` for a batch to fill, and takes `service_ms` plus a little for each."""

    service_ms: float = 8
    each_ms: float = 1
    linger_ms: float = 5
    batch: int = 8


@dataclass(frozen=True)
class Cameras(Unary):
    """Each of `sources` sends at a steady pace: all at the same instant, or spread evenly over the period."""

    sources: int = 20
    synchronised: bool = False


@dataclass(frozen=True)
class Stream(Unary):
    """The queue decides the first token; the others follow at a steady pace."""

    rate: float = 20
    service_ms: float = 10
    path_ms: float = 60
    timeout_s: float = 30
    length_s: float = 0.4
    gap_ms: float = 25


@dataclass(frozen=True)
class Users(Unary):
    """A closed loop: each user sends its next request once it has an answer and has thought."""

    users: int = 4
    think_ms: float = 0
    timeout_s: float = 30


@dataclass(frozen=True)
class Stage:
    ms: float = 10
    fan_out: int = 1
    retries: int = 0


@dataclass(frozen=True)
class Pipeline(Unary):
    """Stages in sequence. A fault's `only` may name one, as WORKLOAD/STAGE; its `failing` is of attempts."""

    rate: float = 80
    timeout_s: float = 5
    stages: tuple[tuple[str, Stage], ...] = (
        ("auth", Stage(5, retries=2)),
        ("retrieval", Stage(20, fan_out=3)),
        ("model", Stage(60)),
    )


@dataclass(frozen=True)
class Fault:
    """With no settings, a placebo."""

    scale: float = 1
    """Multiplies latency, or the time to the first token."""
    add_ms: float = 0
    share: float = 1
    """The share of an open loop's requests that `scale` and `add_ms` strike."""
    failing: float = 0
    """The share of the window's requests that fail."""
    stall_s: float = 0
    """Nothing is delivered for this long, from `stall_from_s` into the window."""
    stall_from_s: float = 0.1
    cuts_streams: bool = False
    """A stream that meets the stall fails."""
    on_s: float | None = None
    """How much of its window it lasts, as its delivery shows; all by default."""
    cuts_in_flight: bool = False
    """A request that is in flight when it strikes fails."""
    every: int = 1
    """It bites only in every so many blocks."""
    lingers_s: float = 0
    """How long `scale`, `add_ms` and `failing` outlast the window."""
    lag_ms: float = 0
    """Lag of our own, which it adds to latency and which the simulator confesses."""
    hiccups: int = 0
    """How many more of the run's hiccups it brings on us in each window."""
    only: tuple[str, ...] | None = None
    """The workloads whose packets meet it; all by default."""
    unconfirmed: tuple[int, ...] = ()
    """The blocks in which its delivery is not confirmed."""

    def end_s(self, window):
        return window.end_s if self.on_s is None else window.start_s + self.on_s

    def meets(self, workload):
        return self.only is None or any(each in (workload, workload.partition("/")[0]) for each in self.only)


@dataclass(frozen=True)
class Fix:
    """A mitigation. With no settings it changes nothing."""

    leaves: Fault | None = None
    """What is left of the fault while it is on; all of it by default."""
    against: tuple[str, ...] = ()
    """Every fault by default."""
    kind: str = "service_class"
    extra: float | None = None
    """The share of requests that get a second copy. With it, it is the client's doing and no agent's."""
    bulk: float = 1
    """The share of the bulk throughput that is left."""
    only: tuple[str, ...] | None = None
    unconfirmed: tuple[int, ...] = ()


BULK_BYTES_PER_S = 1e6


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
    pauses, about two a second, that our own processes suffer and confess. `builds` says how many times
    as slow as "old" each later build is.
    """
    workloads, faults = workloads or {"api": Unary()}, faults or {}
    fixes, builds = fixes or {}, builds or {}
    random = np.random.default_rng(seed)
    if duration_s is None:
        bases = {CONTROL: Condition()} | {name: Condition.of(name) for name in faults}
        conditions = [Condition()] * controls + [bases[name] for name in faults]
        for name, fix in fixes.items():
            conditions += [bases[base]._replace(mitigation=name) for base in fix.against or faults]
        conditions += [base._replace(build=name) for name in builds for base in bases.values()]
        mode, windows = "switchback", _shuffled(random, conditions, blocks, warmup_s, window_s, washout_s)
        duration_s = windows[-1].washout_end_s
    elif timeline:
        mode = "timeline"
        windows = [_window(index, None, *event, washout_s) for index, event in enumerate(timeline)]
    else:
        mode, windows = "steady", [_window(0, None, CONTROL, warmup_s, duration_s, 0)]
    episodes = [(window, fault) for window in windows for fault in _effects(window, faults, fixes, builds)]
    world = _World(random, windows, episodes, duration_s, noisy, hiccups_ms)
    played = {name: world.play(name, workload) for name, workload in workloads.items()}
    for name, (requests, _) in played.items():
        _hedge(random, name, requests, windows, fixes)
    bulk = _bulk(windows, fixes, duration_s)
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
        requests=_frame("requests", [requests for requests, _ in played.values()]),
        gaps=_frame("gaps", [gaps for _, gaps in played.values()]),
        stages=_frame("stages", world.attempts),
        telemetry=_frame("telemetry", [world.confessions(), bulk]),
        deliveries=tuple(_deliveries(windows, faults, fixes, workloads)),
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
    return replace(run, manifest=manifest, requests=_frame("requests", [requests]), gaps=_frame("gaps", []))


def stopped(run, at_s, how="interrupted"):
    """The run as it would be if it had been stopped at `at_s`, with its requests in flight interrupted."""
    requests = run.requests[run.requests.due_s < at_s].astype({"outcome": str})
    in_flight = requests.due_s + requests.latency_ms / 1000 > at_s
    requests.loc[in_flight, "outcome"] = "interrupted"
    return replace(
        run,
        requests=requests.astype({"outcome": "category"}),
        gaps=run.gaps[run.gaps.began_s < at_s],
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
        requests=run.requests.assign(lag_ms=np.nan),
        telemetry=_frame("telemetry", []),
        deliveries=(),
    )


class _World:
    def __init__(self, random, windows, episodes, duration_s, noisy, hiccups_ms):
        self.random, self.duration_s = random, duration_s
        self.attempts = []
        self.edges = np.unique([[w.start_s, w.end_s, w.washout_end_s] for w in windows])
        self.episodes = [
            (window, fault) for window, fault in episodes if (window.block or 0) % fault.every == 0
        ]
        self.drift = (0.08 if noisy else 0, random.uniform(0, 2 * np.pi))
        self.slow_downs = random.uniform(0, duration_s, random.poisson(duration_s / 30) if noisy else 0)
        self.hiccup_at_s = np.sort(random.uniform(0, duration_s, int(2 * duration_s) if hiccups_ms else 0))
        for window, fault in self.episodes:
            if fault.hiccups:
                more_s = random.uniform(window.start_s, window.end_s, fault.hiccups)
                self.hiccup_at_s = np.sort(np.concatenate([self.hiccup_at_s, more_s]))
        self.hiccup_ms = random.uniform(*(hiccups_ms or (0, 0)), len(self.hiccup_at_s))

    def play(self, name, workload):
        if isinstance(workload, Users):
            return self._loop(name, workload), pd.DataFrame()
        random = self.random
        due_s = self._arrivals(workload)
        if isinstance(workload, Pipeline):
            return self._chain(name, workload, due_s), pd.DataFrame()
        serve = self._batches if isinstance(workload, Batched) else self._queue
        wait_ms = workload.path_ms + serve(due_s, workload)
        failed = random.random(len(due_s)) < workload.failing
        stalls = []
        for window, fault in self.episodes:
            if not fault.meets(name):
                continue
            hit = slice(*np.searchsorted(due_s, [window.start_s, fault.end_s(window) + fault.lingers_s]))
            struck = fault.share == 1 or random.random(hit.stop - hit.start) < fault.share
            slowed_ms = np.where(struck, wait_ms[hit] * fault.scale + fault.add_ms, wait_ms[hit])
            wait_ms[hit] = slowed_ms + fault.lag_ms
            failed[hit] |= random.random(hit.stop - hit.start) < fault.failing
            if fault.cuts_in_flight:
                failed |= (due_s < window.start_s) & (due_s + wait_ms / 1000 > window.start_s)
            if fault.stall_s:
                stalls.append((window.start_s + fault.stall_from_s, fault.stall_s, fault.cuts_streams))
        for start_s, length_s, _ in stalls:
            held = (due_s + wait_ms / 1000 >= start_s) & (due_s < start_s + length_s)
            wait_ms[held] += 1000 * (start_s + length_s - np.maximum(due_s[held], start_s))
        for at_s, ms in zip(self.hiccup_at_s, self.hiccup_ms, strict=True):
            wait_ms[slice(*np.searchsorted(due_s, [at_s - 0.02, at_s]))] += ms
        timed_out = wait_ms > 1000 * workload.timeout_s
        requests = pd.DataFrame(
            {
                "workload": name,
                "source": np.arange(len(due_s)) % workload.sources,
                "due_s": due_s,
                "lag_ms": random.exponential(0.05, len(due_s)),
                "latency_ms": np.minimum(wait_ms, 1000 * workload.timeout_s),
                "outcome": np.select([timed_out, failed], ["timeout", "http_error"], "ok"),
                "error": np.where(failed & ~timed_out, "503 Service Unavailable", None),
            }
        )
        gaps = self._stream(requests, workload, stalls) if isinstance(workload, Stream) else pd.DataFrame()
        return requests, gaps

    def _chain(self, name, workload, due_s):
        at_ms, alive = np.zeros(len(due_s)), np.ones(len(due_s), bool)
        for stage_name, stage in workload.stages:
            add_ms, failing = np.zeros((2, len(due_s)))
            for window, fault in self.episodes:
                if fault.meets(call_name(name, stage_name)):
                    hit = slice(*np.searchsorted(due_s, [window.start_s, window.end_s]))
                    add_ms[hit], failing[hit] = fault.add_ms, fault.failing
            started, start_ms = alive.copy(), at_ms.copy()
            for copy in range(stage.fan_out):
                trying, end_ms = started.copy(), start_ms.copy()
                for attempt in range(stage.retries + 1):
                    ms = stage.ms * self.random.lognormal(0, 0.15, len(due_s)) + add_ms
                    failed = self.random.random(len(due_s)) < failing
                    row = {"workload": name, "due_s": due_s, "stage": stage_name, "copy": copy}
                    row |= {"attempt": attempt, "start_ms": end_ms, "latency_ms": ms}
                    row |= {"outcome": np.where(failed, "http_error", "ok")}
                    self.attempts.append(pd.DataFrame(row)[trying])
                    end_ms, trying = end_ms + ms * trying, trying & failed
                at_ms, alive = np.maximum(at_ms, end_ms), alive & ~trying
        ended = {"latency_ms": at_ms, "outcome": np.where(alive, "ok", "http_error")}
        return pd.DataFrame({"workload": name, "source": 0, "due_s": due_s, "lag_ms": 0.05} | ended)

    def _loop(self, name, workload):
        episodes = [(window, fault) for window, fault in self.episodes if fault.meets(name)]
        starts_s = [window.start_s for window, _ in episodes]
        rows = []
        for _ in range(workload.users):
            at_s = self.random.uniform(0, 0.01)
            while at_s < self.duration_s:
                ms = workload.path_ms + self.random.exponential(workload.service_ms)
                if struck := bisect(starts_s, at_s + ms / 1000):
                    window, fault = episodes[struck - 1]
                    if window.start_s <= at_s < window.end_s:
                        ms = ms * fault.scale + fault.add_ms
                    stall_s = window.start_s + fault.stall_from_s
                    if at_s + ms / 1000 >= stall_s and at_s < stall_s + fault.stall_s:
                        ms += 1000 * (stall_s + fault.stall_s - max(at_s, stall_s))
                rows.append((name, 0, at_s, ms, "ok"))
                at_s += (ms + self.random.exponential(workload.think_ms)) / 1000
        return pd.DataFrame(rows, columns=["workload", "source", "due_s", "latency_ms", "outcome"])

    def _arrivals(self, workload):
        count = round(workload.rate * self.duration_s)
        if not isinstance(workload, Cameras):
            return np.sort(self.random.uniform(0, self.duration_s, count))
        together = workload.sources if workload.synchronised else 1
        return np.arange(count) // together * together / workload.rate

    def _pace(self, due_s):
        amplitude, phase = self.drift
        pace = 1 + amplitude * np.sin(phase + due_s / 8)
        for start_s in self.slow_downs:
            pace[(due_s >= start_s) & (due_s < start_s + 1)] *= 1.6
        return pace

    def _batches(self, due_s, workload):
        pace = (self._pace(due_s) * self.random.lognormal(0, 0.2, len(due_s))).tolist()
        due_ms, done_ms, free_ms = (1000 * due_s).tolist(), [], 0.0
        while (first := len(done_ms)) < len(due_ms):
            full = min(first + workload.batch, len(due_ms))
            start_ms = max(free_ms, min(due_ms[first] + workload.linger_ms, due_ms[full - 1]))
            size = bisect(due_ms, start_ms, first, full) - first
            free_ms = start_ms + (workload.service_ms + workload.each_ms * size) * pace[first]
            done_ms += [free_ms] * size
        return np.array(done_ms) - 1000 * due_s

    def _queue(self, due_s, workload):
        work_s = self.random.exponential(workload.service_ms / 1000, len(due_s)) * self._pace(due_s)
        worked_s = np.cumsum(work_s)
        return 1000 * (worked_s + np.maximum.accumulate(due_s - (worked_s - work_s)) - due_s)

    def _stream(self, requests, workload, stalls):
        """Adds the streams' columns to `requests`, and gives each one's longest gap in each stretch."""
        rows = []
        extra = np.full((len(requests), 5), np.nan)
        outcomes, tokens = (
            requests.outcome.to_numpy(copy=True),
            round(1000 * workload.length_s / workload.gap_ms),
        )
        for row, (due_s, ttft_ms) in enumerate(zip(requests.due_s, requests.latency_ms, strict=True)):
            if outcomes[row] != "ok":
                continue
            gap_ms = workload.gap_ms * self.random.lognormal(0, 0.08, tokens)
            began_s = due_s + (ttft_ms + np.cumsum(gap_ms) - gap_ms) / 1000
            fatal = np.zeros(tokens, bool)
            for start_s, length_s, cuts in stalls:
                token = np.searchsorted(began_s, start_s)
                if began_s[0] < start_s and token < len(began_s):
                    gap_ms[token] += 1000 * length_s
                    began_s[token + 1 :] += length_s
                    if cuts:
                        fatal[token], outcomes[row] = True, "stream_cut"
                        gap_ms, began_s = gap_ms[: token + 1], began_s[: token + 1]
                        break
            stretch = np.searchsorted(self.edges, began_s, "right")
            longest_last = np.lexsort((gap_ms, stretch))
            for token in longest_last[np.diff(stretch, append=-1) != 0]:
                rows.append((due_s, began_s[token], gap_ms[token], fatal[token]))
            extra[row] = ttft_ms, ttft_ms + gap_ms.sum(), gap_ms.mean(), gap_ms.max(), len(gap_ms) + 1
        requests[["ttft_ms", "last_token_ms", "tpot_ms", "max_gap_ms", "output_tokens"]] = extra
        requests["first_answer_ms"], requests["input_tokens"] = requests.ttft_ms, 100
        requests["latency_ms"] = requests.last_token_ms.fillna(requests.latency_ms)
        requests["outcome"] = outcomes
        gaps = pd.DataFrame(rows, columns=["due_s", "began_s", "gap_ms", "fatal"])
        return gaps.assign(workload=requests.workload.iloc[0]) if rows else pd.DataFrame()

    def confessions(self):
        at_s = np.arange(1, int(10 * self.duration_s) + 2) / 10
        lag_ms = np.full(len(at_s), 0.1)
        np.maximum.at(lag_ms, np.searchsorted(at_s, self.hiccup_at_s), self.hiccup_ms)
        for window, fault in self.episodes:
            during = (at_s > window.start_s + 0.3) & (at_s <= window.end_s)
            lag_ms[during] = np.maximum(lag_ms[during], fault.lag_ms)
        return pd.DataFrame({"at_s": at_s, "source": "simulator", "series": LAG_SERIES, "value": lag_ms})


def _window(index, block, condition, start_s, end_s, washout_s):
    return Window(
        index=index,
        block=block,
        condition=condition,
        faults=() if condition == CONTROL else (condition,),
        start_s=start_s,
        end_s=end_s,
        washout_end_s=end_s + washout_s,
    )


def _shuffled(random, conditions, blocks, warmup_s, window_s, washout_s):
    windows = []
    for block in range(blocks):
        for place in random.permutation(len(conditions)).tolist():
            condition = conditions[place]
            start_s = warmup_s + len(windows) * (window_s + washout_s)
            window = _window(len(windows), block, condition.name, start_s, start_s + window_s, washout_s)
            windows.append(window.model_copy(update=condition._asdict()))
    return windows


def _effects(window, faults, fixes, builds):
    leaves = fixes[window.mitigation].leaves if window.mitigation else None
    own = [faults[name] for name in window.faults] if leaves is None else [leaves]
    return own + ([Fault(scale=builds[window.build])] if window.build else [])


def _hedge(random, name, requests, windows, fixes):
    extra = np.full(len(requests), np.nan)
    for window in windows:
        fix = fixes.get(window.mitigation)
        if (
            fix
            and fix.extra is not None
            and window.block not in fix.unconfirmed
            and name in (fix.only or [name])
        ):
            due = requests.due_s.between(window.start_s, window.end_s, inclusive="left").to_numpy()
            extra[due] = random.random(due.sum()) < fix.extra
    if not np.isnan(extra).all():
        requests["extra_requests"] = extra


def _bulk(windows, fixes, duration_s):
    """A flood's counter, in a run with a fix that costs it something."""
    if all(fix.bulk == 1 for fix in fixes.values()):
        return pd.DataFrame()
    at_s = np.arange(int(10 * duration_s) + 1) / 10
    step = np.zeros(len(at_s))
    for window in windows:
        if window.faults:
            share = fixes[window.mitigation].bulk if window.mitigation else 1
            step[(at_s > window.start_s + 1e-6) & (at_s <= window.end_s + 1e-6)] = (
                share * BULK_BYTES_PER_S / 10
            )
    return pd.DataFrame({"at_s": at_s, "source": "wan", "series": "bulk_bytes", "value": step.cumsum()})


def _deliveries(windows, faults, fixes, workloads):
    for window in windows:
        yield from (_delivery(window, name, faults[name], workloads) for name in window.faults)
        if (fix := fixes.get(window.mitigation)) and fix.extra is None:
            seen = Fault(only=fix.only, unconfirmed=fix.unconfirmed)
            yield _delivery(window, window.mitigation, seen, workloads)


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


def _delivery(window, fault_name, fault, workloads):
    confirmed = (window.block or 0) not in fault.unconfirmed
    packets = {name: 1000 if fault.meets(name) else 0 for name in workloads}
    for name, workload in workloads.items():
        if isinstance(workload, Pipeline):
            calls = [call_name(name, stage) for stage, _ in workload.stages]
            packets |= {call: 1000 if fault.meets(call) else 0 for call in calls}
            packets[name] = sum(packets[call] for call in calls)
    return Delivery(
        window=window.index,
        fault=fault_name,
        confirmed=confirmed,
        problem=None if confirmed else "the queue was not as it had been set",
        began_s=window.start_s,
        ended_s=fault.end_s(window),
        packets=packets,
    )


def _frame(name, parts):
    tables = [pa.Table.from_pandas(part, preserve_index=False, nthreads=1) for part in parts if len(part)]
    if not tables:
        return _empty_frame(name).copy()
    return frame_of(pa.concat_tables(tables, promote_options="permissive").replace_schema_metadata(), name)


@cache
def _empty_frame(name):
    return frame_of(SCHEMAS[name].empty_table(), name)
