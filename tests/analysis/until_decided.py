"""A made-up run that goes on until it is decided, steered by the product's own scheduler and analysis.

played = until_decided({"chat": Stream()}, {"slow": Fault(add_ms=100)}); played.run; played.at(60)
"""

from dataclasses import dataclass, replace
from functools import cached_property

from tailfault.analysis.standing import is_worth_a_look, standing
from tailfault.scenario.fitting import WindowNeeds
from tailfault.scenario.schedule import ScheduleSettings, make_schedule
from tailfault.scenario.scheduler import Scheduler
from tailfault.store.model import Ending
from tests.analysis.simulate import Stream, Unary, conditions_of, run_of
from tests.analysis.simulated_windows import effects
from tests.analysis.simulated_world import GrowingWorld

LEAD_S = 3.0
"""From the newest record that a look can have seen to the start of the block that it decides on."""


@dataclass
class Played:
    workloads: dict
    faults: dict
    fixes: dict
    builds: dict
    objectives: tuple
    seed: int
    noisy: bool
    hiccups_ms: tuple | None
    scheduler: Scheduler

    @cached_property
    def run(self):
        return self._until(self.scheduler.schedule.duration_s)

    def at(self, now_s):
        """What its folder held at that moment, when the latest answers had not ended."""
        if now_s >= self.scheduler.schedule.duration_s:
            return self._until(self.scheduler.schedule.duration_s)
        run = self._until(now_s)
        due_s, latency_ms = (run.requests[name].to_numpy() for name in ("due_s", "latency_ms"))
        settled_s = due_s[due_s + latency_ms / 1000 > now_s].min(initial=now_s)
        return replace(run, settled_s=float(settled_s), ending=Ending(how="running"))

    def _until(self, end_s):
        schedule, kinds = self.scheduler.schedule, (self.faults, self.fixes, self.builds)
        windows, grid = schedule.windows, schedule.grid
        episodes = [(w, fault) for w in windows if w.start_s < end_s for fault in effects(w, *kinds)]
        world = GrowingWorld(
            self.seed, windows, episodes, end_s, grid.duration_s, self.noisy, self.hiccups_ms
        )
        world.edges = schedule.edges_s
        run = run_of(
            world, windows, self.workloads, *kinds, self.seed, schedule.mode, grid.warmup_s, self.objectives
        )
        planned = {"duration_s": schedule.duration_s, "max_duration_s": schedule.settings.max_duration}
        return replace(run, manifest=run.manifest.model_copy(update=planned))


def until_decided(
    workloads=None,
    faults=None,
    *,
    seed=1,
    objectives=(),
    noisy=False,
    hiccups_ms=None,
    fixes=None,
    builds=None,
    builds_up_s=0.0,
    judge=standing,
    **schedule,
):
    """`schedule` is as in a scenario. `builds_up_s` is 0 for steady delays, and 1.5 for other faults."""
    workloads, faults, fixes, builds = workloads or {"api": Unary()}, faults or {}, fixes or {}, builds or {}
    conditions, each = conditions_of(faults, fixes, builds), workloads.values()
    streams = [workload for workload in each if isinstance(workload, Stream)]
    needs = WindowNeeds(
        workloads=len(workloads),
        slowest_rps=min(workload.rate for workload in each),
        fastest_rps=max(workload.rate for workload in each),
        request_s=max(workload.path_ms + workload.service_ms for workload in each) / 1000,
        longest_fault_s=max((fault.stall_s for fault in faults.values()), default=0),
        builds_up_s=builds_up_s,
        streams=bool(streams),
        answer_s=max(((s.length_s + (s.longest_s or s.length_s)) / 2 for s in streams), default=0),
        has_slos=bool(objectives),
    )
    scheduler = Scheduler(
        make_schedule(ScheduleSettings(**schedule), conditions, needs, seed), conditions, seed
    )
    played = Played(workloads, faults, fixes, builds, tuple(objectives), seed, noisy, hiccups_ms, scheduler)
    looked_s = looked_at_s = 0.0
    while True:
        now_s = scheduler.schedule.duration_s - LEAD_S
        if is_worth_a_look(now_s - (looked_at_s - looked_s), looked_s, scheduler.schedule.windows):
            run = played.at(now_s)
            scheduler.hear(judge(run))
            looked_s, looked_at_s = run.settled_s, now_s
        if not scheduler.extend():
            return played
