"""Whole searches whose rounds are made up, steered by the product's scheduler, on a clock of their own."""

from tailfault.features.search.budget import rule as round_rule
from tailfault.features.search.budget.search import BudgetSearch
from tests.analysis.simulate import Fault, simulate, slo
from tests.analysis.until_decided import until_decided

START_AND_SAVE_S = 6


def delayed(fault):
    return Fault(add_ms=fault.injected_ms())


def served(service, effect=delayed, **world):
    """Plays a round. `service` gives the made-up workload for a load, and `effect` the made-up fault."""

    def serve(scenario, seed, rule):
        given = scenario.outline.schedule
        workloads = dict.fromkeys(scenario.workloads, service(scenario.outline.load))
        if rule is None:
            return simulate(workloads, seed=seed, warmup_s=given.warmup, duration_s=given.duration, **world)
        return until_decided(
            workloads,
            {name: effect(fault) for name, fault in scenario.faults.items()},
            seed=seed,
            objectives=[slo(next(iter(workloads)), "failed", None, 1)],  # with none, a steady run is fixed
            judge=lambda run: round_rule.standing(run, rule.argument),
            **given.model_dump(mode="json", exclude_defaults=True),
            **world,
        ).run

    return serve


def searched(question, folder, serve, seed=1, tell=print):
    now_s = [0.0]

    def play(scenario, seed, _, rule):
        run = serve(scenario, seed, rule)
        last_answer_s = (run.requests.due_s + run.requests.latency_ms / 1000).max()
        now_s[0] += max(run.manifest.duration_s, last_answer_s) + START_AND_SAVE_S
        return run

    return BudgetSearch(question, seed, folder, play, tell, lambda: now_s[0]).to_the_end()
