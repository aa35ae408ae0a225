"""Everything that a run needs, started and checked before any load, and taken down however the run ends."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from tailfault.agent.changes import Selector
from tailfault.errors import EnvironmentFailure
from tailfault.experiments.agents.injector import Injector
from tailfault.experiments.agents.survey import Survey, Unbound, bind
from tailfault.experiments.interruption import Interruption
from tailfault.experiments.live.progress import UserInterface
from tailfault.labs.lab import LiveLab
from tailfault.labs.services import Address, Services, ServiceSite
from tailfault.loadgen.client.generator import Generator
from tailfault.loadgen.client.orders import Diversion, Job
from tailfault.loadgen.client.preflight import Preflight
from tailfault.loadgen.client.records import warm_up
from tailfault.records import NEVER_CONNECTED, Outcome
from tailfault.scenario.plan import Plan, make_plan, shown_target
from tailfault.scenario.telemetry import Telemetry
from tailfault.scenario.variants import Variant
from tailfault.scenario.workers import worker_nodes
from tailfault.settings import SettingError
from tailfault.workloads.destination import Destination
from tailfault.workloads.traffic import Traffic

_UNREACHABLE = (Outcome.CONNECT_ERROR, Outcome.TLS_ERROR)
_MISADDRESSED = {
    400: "check the model and the request's settings",
    401: "set api_key_env to the name of the variable that holds your key",
    403: "check that your key may use it",
    404: "check the url and the model",
    405: "check the url and the method",
    422: "check the model and the request's settings",
    501: "check the url and the protocol",
}


@dataclass(frozen=True)
class PreparedRun:
    plan: Plan
    lab: LiveLab
    generator: Generator
    injector: Injector
    services: Services
    facts: dict[str, str]
    notes: list[str]


@contextmanager
def prepare_run(
    plan: Plan, ui: UserInterface, interruption: Interruption, web_port: int | None = None
) -> Iterator[PreparedRun]:
    """The rig's plan may differ from this one: a schedule that was left open is fitted to the preflight."""
    scenario = plan.scenario
    with _blaming_the_capture(plan):
        if capture := scenario.outline.telemetry.capture:
            capture.place(scenario.topology)
    with ExitStack() as stack:
        try:
            lab = stack.enter_context(scenario.lab.open())
        except SettingError as error:
            raise scenario.document.error(str(error), "lab", *error.keys) from error
        services = Services(lab)
        stack.callback(services.close)
        workers = worker_nodes(scenario.outline.workers, lab.topology)
        generator = Generator(*map(lab.node, workers))
        stack.callback(generator.close)
        if web_port is not None:
            ui.say(f"Watch the run at {generator.show(web_port)}")
        injector = Injector(lab, plan.steps, workers, _telemetry(plan))
        stack.callback(injector.heal_or_raise)
        stack.callback(interruption.defer)

        injector.launch()
        if lab.topology.disposable:  # on a user's own nodes, nothing more starts until they have been checked
            for label, (destination, calls) in _sites(plan).items():
                services.launch(_targets(calls), ServiceSite(label, destination.node))
        warm_up()
        injector.greet()
        _check_bindings(plan, injector)
        _confirm_targets(plan, lab, injector.survey, ui)
        with _blaming_the_capture(plan):
            injector.open_capture()
        injector.finish_earlier_runs()

        addresses = _serve(plan, lab, injector.survey, services)
        trials = generator.preflight(_jobs(plan, addresses))
        notes = [note for name, trial in trials.items() for note in _judge(plan, name, trial)]

        plan = _fitted(plan, trials)
        generator.load(_jobs(plan, addresses))
        facts = injector.prepare(plan.steps, _selectors(trials), plan.seed, _parts(plan))
        notes += injector.notes
        for note in notes:
            ui.say(note)
        facts = {**lab.facts, **facts, **generator.clock_facts()}
        yield PreparedRun(plan, lab, generator, injector, services, facts, notes)


@contextmanager
def _blaming_the_capture(plan: Plan) -> Iterator[None]:
    try:
        yield
    except (SettingError, Unbound) as error:
        keys = error.keys if isinstance(error, SettingError) else ()
        raise plan.scenario.document.error(str(error), "telemetry", "capture", *keys) from error


def _check_bindings(plan: Plan, injector: Injector) -> None:
    try:
        bind(plan.steps, injector.survey.interfaces())
    except Unbound as error:
        document = plan.scenario.document
        if error.fault in plan.mitigations:
            raise document.error(str(error), "mitigations", error.fault) from error
        link = plan.scenario.faults[error.fault].link
        written = ("lab", "links", link, "interface")
        keys = written if written in document.places else ("faults", error.fault, "link")
        raise document.error(str(error), *keys) from error


def _serve(plan: Plan, lab: LiveLab, survey: Survey, services: Services) -> dict[str, Address]:
    """Where each workload connects, if that is not simply where its URL says."""
    topology = lab.topology
    addresses: dict[str, Address] = {}
    usual_node = topology.services or topology.generators
    usual_speeds = plan.scenario.first_build.speeds(plan.scenario.outline.simulator)
    standbys = {variant.label for variant in plan.variants if variant.rule}
    for label, (destination, calls) in _sites(plan).items():
        targets = _targets(calls)
        node = destination.node or topology.services
        needs_host = topology.disposable or None in targets.values()
        host = _host_on(node, plan, survey) if node and needs_host else "127.0.0.1"
        skew_s = survey.clock_offset_s(node or usual_node) - survey.clock_offset_s(usual_node)
        speeds = destination.speeds(usual_speeds if label in standbys else plan.scenario.outline.simulator)
        addresses |= {
            name: (lab.hosts[to[0]], to[1]) for name, to in targets.items() if to and to[0] in lab.hosts
        }
        addresses |= services.serve(targets, host, speeds, ServiceSite(label, node, skew_s))
    return addresses


def _targets(calls: list[Traffic]) -> dict[str, Address | None]:
    return {each.name: (each.target.host, each.target.port) if each.target else None for each in calls}


def _telemetry(plan: Plan) -> Telemetry:
    """A node that serves a build or a standby is watched too, which also tells its address and its clock."""
    telemetry = plan.scenario.outline.telemetry
    serving = [destination.node for destination, _ in _sites(plan).values() if destination.node]
    return telemetry.model_copy(update={"nodes": tuple(dict.fromkeys((*telemetry.nodes, *serving)))})


def _sites(plan: Plan) -> dict[str, tuple[Destination, list[Traffic]]]:
    """The calls to each build and standby, by its label."""
    usual = [call for traffic in plan.traffic.values() for call in traffic.calls]
    sites: dict[str, tuple[Destination, list[Traffic]]] = {"": (plan.scenario.first_build, usual)}
    for variant in plan.variants:
        sites.setdefault(variant.label, (variant.destination, []))[1].extend(variant.calls)
    return sites


def _host_on(node: str, plan: Plan, survey: Survey) -> str:
    topology = survey.topology
    is_apart = node != topology.services
    if is_apart and node not in topology.addresses:
        if set(worker_nodes(plan.scenario.outline.workers, topology)) == {node}:
            return "127.0.0.1"
        if node not in survey.agents:
            raise EnvironmentFailure(
                f"cannot tell where others reach {node}; give it an `address` in the lab"
            )
    return survey.address_of(node, topology.generators)


def _jobs(plan: Plan, addresses: Mapping[str, Address]) -> list[Job]:
    def job(traffic: Traffic) -> Job:
        return Job(traffic, addresses.get(traffic.name), tuple(job(stage.call) for stage in traffic.stages))

    def diversions(name: str) -> tuple[Diversion, ...]:
        own = [each for each in plan.variants if each.workload == name]
        return tuple(
            Diversion(each.spans_s, job(each.traffic) if each.traffic else None, each.rule) for each in own
        )

    return [replace(job(traffic), diversions=diversions(name)) for name, traffic in plan.traffic.items()]


def _confirm_targets(plan: Plan, lab: LiveLab, survey: Survey, ui: UserInterface) -> None:
    in_the_lab = set() if lab.topology.disposable else {*survey.addresses(), *lab.hosts, *lab.hosts.values()}
    outside = [plan.calls()[name] for name, host in plan.outside_hosts().items() if host not in in_the_lab]
    if outside:
        loads = " and ".join(
            f"{_amount(plan, workload, call)} to {shown_target(call)}" for workload, call in outside
        )
        ui.confirm(f"This run sends {loads}, outside the lab, for {plan.schedule.grid.duration_s:g} s.")


def _amount(plan: Plan, workload: str, call: Traffic) -> str:
    info, variant = plan.workloads[workload], _variant_of(plan, call.name)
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


def _variant_of(plan: Plan, name: str) -> Variant | None:
    """The build or standby to which the call, or the whole pipeline, of that name goes."""
    for variant in plan.variants:
        if variant.traffic and name in (each.name for each in (variant.traffic, *variant.calls)):
            return variant
    return None


def _judge(plan: Plan, name: str, trial: Preflight) -> list[str]:
    """Stops a run that could only measure a typing mistake. Any other failure is for the run to measure."""
    variant = _variant_of(plan, name)
    elsewhere = (variant.section, variant.name) if variant else ()
    if name not in plan.calls():  # a whole pipeline, which fails only for a placeholder that nothing fills
        if trial.outcome is not Outcome.OK:
            raise plan.scenario.document.error(
                str(trial.message), *(elsewhere or ("workloads", name, "stages"))
            )
        return []
    workload, call = plan.calls()[name]
    target = shown_target(call)
    if trial.outcome in _UNREACHABLE or trial.selector is None or trial.message == NEVER_CONNECTED:
        raise EnvironmentFailure(f"{name}: cannot reach {target}: {trial.message}; is the server running?")
    place = ("workloads", workload, *(() if name == workload else ("stages", name.rpartition("/")[2])))
    if trial.outcome is Outcome.HTTP_ERROR and trial.status in _MISADDRESSED and not trial.notes:
        complaint = f"{target} refused the preflight request ({trial.message}); {_MISADDRESSED[trial.status]}"
        raise plan.scenario.document.error(complaint, *(elsewhere or (*place, "url")))
    if trial.mistake:
        raise plan.scenario.document.error(trial.mistake, *(elsewhere or place))
    said = str(trial.message).rstrip(".")
    failure = [] if trial.outcome is Outcome.OK else [f"The preflight request failed: {said}."]
    return [f"{name}: {note}" for note in (*failure, *trial.notes)]


def _fitted(plan: Plan, trials: Mapping[str, Preflight]) -> Plan:
    given = plan.scenario.outline.schedule
    if plan.schedule.mode != "switchback" or given.duration or (given.window and given.washout is not None):
        return plan
    answered = [trial.ttft_s or trial.latency_s for trial in trials.values() if trial.outcome is Outcome.OK]
    return make_plan(plan.scenario, plan.seed, max(answered, default=0.0))


def _selectors(trials: Mapping[str, Preflight]) -> dict[str, Selector]:
    found = {name: trial.selector for name, trial in trials.items() if trial.selector}
    return {name: Selector(each.address, each.port, "tcp", each.source_ports) for name, each in found.items()}


def _parts(plan: Plan) -> dict[str, list[str]]:
    """A workload's packets, and a stage's, are those of all its calls, wherever they go."""
    parts: dict[str, list[str]] = {}
    for name, traffic in plan.traffic.items():
        labels = ["", *(each.label for each in plan.variants if each.workload == name and each.traffic)]
        own = {call.name: [call.name + label for label in labels] for call in traffic.calls}
        parts |= own | {name: [call for calls in own.values() for call in calls]}
    return parts
