"""What each fault did to a pipeline's stages, and to its time from end to end."""

from dataclasses import dataclass

from tailfault import wording
from tailfault.analysis.model.findings import AddedTime, Amplification, PipelineEffect, StageEffect
from tailfault.analysis.model.summary import Summary
from tailfault.reports.document import (
    Block,
    Bullets,
    Cell,
    Section,
    Styled,
    Table,
    dim,
)

TITLE = "Pipeline stages"
_VERDICTS = {"hit": "hit", "knock_on": "knock-on", "not_shown": "not shown", "untested": "untested"}


@dataclass(frozen=True)
class TimeCells:
    control: str
    faulted: str
    added: str
    """Empty where a side has no time."""
    fault_censored: bool = False

    @property
    def added_alone(self) -> str:
        """For a table without the two sides."""
        return self.added or (wording.FAILED if self.fault_censored else wording.NO_DATA)


@dataclass(frozen=True)
class StageRow:
    name: str
    verdict: str
    times: list[TimeCells]
    retries: tuple[str, str]
    """In control and under the fault, as is `failed`."""
    failed: tuple[str, str]
    met: str
    harmed: bool


@dataclass(frozen=True)
class PipelineRow:
    result: PipelineEffect
    percentiles: list[str]
    stages: list[StageRow]
    whole: str
    whole_times: list[TimeCells]
    factors: dict[str, tuple[str, str]]
    """For a steady delay, by percentile: the amplification, and its interval."""

    @property
    def harmed(self) -> bool:
        return any(stage.harmed for stage in self.stages)


def pipeline_rows(summary: Summary) -> list[PipelineRow]:
    return list(map(_pipeline_row, summary.pipelines))


def pipelines(summary: Summary) -> Section:
    blocks: list[Block] = []
    for row in pipeline_rows(summary):
        effect = row.result
        blocks.append(Bullets([f"{effect.fault} on {effect.workload}: {effect.reason}{_amplification(row)}"]))
        if row.harmed:
            blocks.append(_table(row))
    return Section(TITLE, blocks)


def _table(row: PipelineRow) -> Table:
    titles = ["Stage", "Verdict", *(f"{name} added" for name in row.percentiles), "Retries", "Failed", "Met"]
    whole = [row.whole, "", *(each.added_alone for each in row.whole_times)]
    return Table(titles, [*map(_cells, row.stages), whole], text_columns=2, verdict_column=1, indented=True)


def _cells(stage: StageRow) -> list[Cell]:
    verdict = Styled(stage.verdict, "blamed") if stage.harmed else dim(stage.verdict)
    times = (each.added_alone for each in stage.times)
    return [stage.name, verdict, *times, stage.retries[1], stage.failed[1], stage.met]


def _amplification(row: PipelineRow) -> str:
    if not row.factors:
        return ""
    factors = ", ".join(
        f"{name} {factor}" + (f" ({interval})" if interval else "")
        for name, (factor, interval) in row.factors.items()
    )
    return f" Amplification of its {wording.duration(row.result.injected_ms)}: {factors}."


def _pipeline_row(effect: PipelineEffect) -> PipelineRow:
    names = {
        each.percentile: "worst" if effect.worst_request and each.percentile > 50 else f"p{each.percentile:g}"
        for each in effect.end_to_end
    }
    shown = {each.percentile: _factor(each) for each in effect.amplification}
    factors = {}
    for each in effect.end_to_end:
        absent = "among failures" if each.fault_censored else "not shown"
        factors[names[each.percentile]] = shown.get(each.percentile, (absent, ""))
    whole = "end to end" if effect.endpoint == "latency" else f"end-to-end {wording.metric(effect.endpoint)}"
    return PipelineRow(
        result=effect,
        percentiles=list(names.values()),
        stages=list(map(_stage_row, effect.stages)),
        whole=whole,
        whole_times=list(map(_time_cells, effect.end_to_end)),
        factors=factors if effect.injected_ms else {},
    )


def _factor(found: Amplification) -> tuple[str, str]:
    low, high = found.interval
    return f"{found.factor:,.2f}x", f"{low:,.2f} or more" if high is None else f"{low:,.2f} to {high:,.2f}"


def _stage_row(stage: StageEffect) -> StageRow:
    return StageRow(
        name=stage.stage,
        verdict=_VERDICTS[stage.verdict],
        times=list(map(_time_cells, stage.times)),
        retries=(wording.figure(stage.control_retries, 2), wording.figure(stage.fault_retries, 2)),
        failed=(wording.percent(stage.control_failed_share), wording.percent(stage.fault_failed_share)),
        met=wording.NO_DATA if stage.packets is None else "yes" if stage.packets else "no",
        harmed=stage.verdict in ("hit", "knock_on"),
    )


def _time_cells(times: AddedTime) -> TimeCells:
    return TimeCells(
        control=wording.FAILED if times.control_censored else wording.duration(times.control_ms),
        faulted=wording.FAILED if times.fault_censored else wording.duration(times.fault_ms),
        added="" if times.added_ms is None else _added(round(times.added_ms, 1)),
        fault_censored=times.fault_censored,
    )


def _added(ms: float) -> str:
    return wording.added(ms) if ms else wording.duration(0)
