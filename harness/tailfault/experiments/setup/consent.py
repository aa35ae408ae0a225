"""A run sends nothing outside the lab and loopback until the user has agreed to how much, and where."""

from tailfault.experiments.agents.survey import Survey
from tailfault.experiments.live.progress import UserInterface
from tailfault.experiments.live.steering import may_grow
from tailfault.labs.lab import LiveLab
from tailfault.scenario.plan import Plan, shown_target
from tailfault.workloads.traffic import Traffic


def ask_consent(plan: Plan, lab: LiveLab, survey: Survey, ui: UserInterface) -> None:
    """Raises BadInput unless they agree. Only the agents can tell which addresses are the lab's own."""
    in_the_lab = set() if lab.topology.disposable else {*survey.addresses(), *lab.hosts, *lab.hosts.values()}
    outside = [plan.calls()[name] for name, host in plan.outside_hosts().items() if host not in in_the_lab]
    if outside:
        loads = " and ".join(
            f"{_amount(plan, workload, call)} to {shown_target(call)}" for workload, call in outside
        )
        length = f"{'up to ' if may_grow(plan.schedule) else ''}{longest_s(plan):g} s"
        ui.confirm(f"This run sends {loads}, outside the lab, for {length}.")


def longest_s(plan: Plan) -> float:
    return plan.schedule.settings.max_duration or plan.schedule.grid.duration_s


def _amount(plan: Plan, workload: str, call: Traffic) -> str:
    info, variant = plan.workloads[workload], plan.variant_of(call.name)
    if variant and variant.rule:
        return f"up to {info.offered_rps * variant.rule.most:g} duplicate requests/s for {variant.name}"
    whole = (variant and variant.traffic) or plan.traffic[workload]
    for stage in [stage for stage in whole.stages if stage.call is call]:
        rate = info.offered_rps * stage.copies
        return f"{rate:g} requests/s" + (
            f" ({rate * (1 + stage.retries):g} with retries)" if stage.retries else ""
        )
    if info.closed_loop:
        return f"the requests of {info.description},"
    hedges = [each for each in plan.variants if each.workload == workload and not (variant or each.traffic)]
    copies = max((each.rule.most for each in hedges if each.rule), default=0)
    return f"{info.offered_rps:g} requests/s" + (
        f" (up to {info.offered_rps * (1 + copies):g} with hedging's duplicates)" if copies else ""
    )
