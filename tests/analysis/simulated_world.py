"""The queueing models that give a made-up run its requests."""

from bisect import bisect
from zlib import crc32

import numpy as np
import pandas as pd

from tailfault.records import LAG_SERIES, call_name
from tests.analysis.simulated_kinds import Batched, Cameras, Pipeline, Stream, Users
from tests.analysis.simulated_streams import stream


class World:
    """Plays workloads through the faults. All draw on one generator, so their order matters."""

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
        due_s = self._arrivals(workload)
        if isinstance(workload, Pipeline):
            return self._chain(name, workload, due_s), pd.DataFrame()
        serve = self._batches if isinstance(workload, Batched) else self._queue
        wait_ms = workload.path_ms + serve(due_s, workload)
        failed = self._luck("failing").random(len(due_s)) < workload.failing
        stalls = []
        for window, fault in self.episodes:
            if not fault.meets(name):
                continue
            early_s = workload.path_ms / 1000 * fault.on_answers
            on_s = np.array([window.start_s, fault.end_s(window) + fault.lingers_s]) - early_s
            hit = slice(*np.searchsorted(due_s, on_s))
            random = self._luck("window", window.index)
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
                "lag_ms": self._luck("lag").exponential(0.05, len(due_s)),
                "latency_ms": np.minimum(wait_ms, 1000 * workload.timeout_s),
                "outcome": np.select([timed_out, failed], ["timeout", "http_error"], "ok"),
                "error": np.where(failed & ~timed_out, "503 Service Unavailable", None),
            }
        )
        if not isinstance(workload, Stream):
            return requests, pd.DataFrame()
        episodes = [(window, fault) for window, fault in self.episodes if fault.meets(name)]
        return requests, stream(self._luck, requests, workload, episodes, self.edges)

    def _luck(self, *purpose):
        return self.random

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
        pace = (self._pace(due_s) * self._luck("work").lognormal(0, 0.2, len(due_s))).tolist()
        due_ms, done_ms, free_ms = (1000 * due_s).tolist(), [], 0.0
        while (first := len(done_ms)) < len(due_ms):
            full = min(first + workload.batch, len(due_ms))
            start_ms = max(free_ms, min(due_ms[first] + workload.linger_ms, due_ms[full - 1]))
            size = bisect(due_ms, start_ms, first, full) - first
            free_ms = start_ms + (workload.service_ms + workload.each_ms * size) * pace[first]
            done_ms += [free_ms] * size
        return np.array(done_ms) - 1000 * due_s

    def _queue(self, due_s, workload):
        work_s = self._luck("work").exponential(workload.service_ms / 1000, len(due_s)) * self._pace(due_s)
        worked_s = np.cumsum(work_s)
        return 1000 * (worked_s + np.maximum.accumulate(due_s - (worked_s - work_s)) - due_s)

    def lag_samples(self):
        at_s = np.arange(1, int(10 * self.duration_s) + 2) / 10
        lag_ms = np.full(len(at_s), 0.1)
        np.maximum.at(lag_ms, np.searchsorted(at_s, self.hiccup_at_s), self.hiccup_ms)
        for window, fault in self.episodes:
            unrecorded_s = min(0.3, (window.end_s - window.start_s) / 5 + 1e-9)
            during = (at_s > window.start_s + unrecorded_s) & (at_s <= window.end_s)
            lag_ms[during] = np.maximum(lag_ms[during], fault.lag_ms)
        return pd.DataFrame({"at_s": at_s, "source": "simulator", "series": LAG_SERIES, "value": lag_ms})


class GrowingWorld(World):
    """One whose past stays the same when it is played again for longer, with more windows."""

    def __init__(self, seed, windows, episodes, duration_s, longest_s, noisy, hiccups_ms):
        self.seed, self.workload = seed, ""
        super().__init__(self._luck("world"), windows, [], longest_s, noisy, hiccups_ms)
        self.duration_s = duration_s
        self.episodes = [
            (window, fault) for window, fault in episodes if (window.block or 0) % fault.every == 0
        ]
        at_s, ms = [self.hiccup_at_s], [self.hiccup_ms]
        for window, fault in self.episodes:
            if fault.hiccups:
                random = self._luck("hiccups", window.index)
                at_s.append(random.uniform(window.start_s, window.end_s, fault.hiccups))
                ms.append(random.uniform(*hiccups_ms, fault.hiccups))
        at_s, ms = np.concatenate(at_s), np.concatenate(ms)
        order = np.argsort(at_s)[: np.count_nonzero(at_s < duration_s)]
        self.hiccup_at_s, self.hiccup_ms = at_s[order], ms[order]

    def play(self, name, workload):
        self.workload = name
        return super().play(name, workload)

    def _luck(self, *purpose):
        return np.random.default_rng([self.seed, crc32(repr((self.workload, purpose)).encode())])

    def _arrivals(self, workload):
        if isinstance(workload, Cameras):
            return super()._arrivals(workload)
        most = int(1.2 * workload.rate * self.duration_s) + 100
        due_s = np.cumsum(self._luck("arrivals").exponential(1 / workload.rate, most))
        return due_s[due_s < self.duration_s]
