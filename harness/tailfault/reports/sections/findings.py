"""What a review reads first: each fault that did harm, with how much, why, and what to do about it."""

from collections import defaultdict
from dataclasses import dataclass

from tailfault import wording
from tailfault.analysis.model.findings import Diagnosis
from tailfault.analysis.model.summary import Summary
from tailfault.reports.allowance import UNLIMITED, Allowance
from tailfault.reports.document import (
    Block,
    Bullets,
    Heading,
    Paragraph,
    Section,
)
from tailfault.reports.sections.comparisons import proven_remedy
from tailfault.reports.sections.faults import FaultRow, fault_rows

HARMFUL = ("blamed", "coincided")

_TITLE = "Why, and what to do"


@dataclass(frozen=True)
class Harm:
    """One fault on one workload."""

    row: FaultRow
    diagnosis: Diagnosis | None
    proven: str | None = None
    """A mitigation that this run showed to help, in words."""

    @property
    def remedy(self) -> str:
        """What was shown to work outranks what usually does."""
        return self.proven or (self.diagnosis.remedy if self.diagnosis else "")

    @property
    def cause(self) -> str:
        """Such as "queueing at router-a wan out"."""
        if self.diagnosis is None:
            return ""
        where = self.diagnosis.where
        return wording.words(self.diagnosis.mechanism) + (f" at {where}" if where else "")

    @property
    def gist(self) -> str:
        """A summary that was read from its file has only the whole explanation."""
        return (self.diagnosis.gist or self.diagnosis.explanation) if self.diagnosis else ""

    @property
    def recovery(self) -> str:
        seconds = self.diagnosis.recovery_s if self.diagnosis else self.row.result.recovery_s
        if seconds is None:
            return "recovery not seen" if self.diagnosis else ""
        return f"recovered in {wording.duration(seconds * 1000, 2)}" if seconds else "recovered at once"

    @property
    def misses(self) -> str:
        diagnosis = self.diagnosis
        if diagnosis is None or diagnosis.missed_slo is None:
            return ""
        if not diagnosis.missed_slo:
            return "no SLO misses"
        if diagnosis.share_of_misses is None:
            return f"SLO misses: {diagnosis.missed_slo:,}"
        return f"{wording.percent(diagnosis.share_of_misses)} of SLO misses ({diagnosis.missed_slo:,})"

    @property
    def aftermath(self) -> str:
        return "; ".join(filter(None, (self.misses, self.recovery)))

    @property
    def diagnosis_lines(self) -> list[str]:
        if (found := self.diagnosis) is None:
            return []
        return [
            f"Diagnosis of {found.fault} on {found.workload}: {self.account(found.explanation)}",
            f"What to do: {self.remedy}",
        ]

    def account(self, explanation: str) -> str:
        """The cause, the explanation and the aftermath, as sentences."""
        return " ".join(filter(None, (f"{self.cause}.", explanation, wording.sentence(self.aftermath))))


@dataclass(frozen=True)
class HarmfulFault:
    rank: int
    fault: str
    harms: tuple[Harm, ...]
    """Worst first."""

    @property
    def verdict(self) -> str:
        return self.harms[0].row.result.verdict

    @property
    def lead(self) -> Harm:
        """The worst harm that the evidence explains, or else the worst."""
        explained = (
            harm for harm in self.harms if harm.diagnosis and harm.diagnosis.mechanism != "unexplained"
        )
        return next(explained, self.harms[0])

    @property
    def proven(self) -> str | None:
        """On the lead's workload, or else on the worst that has one."""
        return next(filter(None, (harm.proven for harm in (self.lead, *self.harms))), None)

    @property
    def other_causes(self) -> list[str]:
        """Where another workload's evidence tells another story than the lead's."""
        lead = self.lead.diagnosis
        return [
            f"{wording.words(harm.diagnosis.mechanism)} on {harm.diagnosis.workload}"
            for harm in self.harms
            if lead and harm.diagnosis and harm.diagnosis.mechanism != lead.mechanism
        ]


def harmful_faults(summary: Summary) -> list[HarmfulFault]:
    """In the analysis's own ranking."""
    diagnoses = {(each.workload, each.fault): each for each in summary.diagnoses}
    by_fault = defaultdict(list)
    for row in fault_rows(summary):
        if row.result.verdict in HARMFUL:
            workload, fault = row.result.workload, row.result.fault
            by_fault[fault].append(
                Harm(row, diagnoses.get((workload, fault)), proven_remedy(summary, fault, workload))
            )
    return [HarmfulFault(rank, fault, tuple(own)) for rank, (fault, own) in enumerate(by_fault.items(), 1)]


def harms(summary: Summary) -> list[Harm]:
    return [harm for fault in harmful_faults(summary) for harm in fault.harms]


def gravest_verdicts(summary: Summary) -> dict[str, str]:
    """Each fault's gravest verdict on any workload, in rank: one open question keeps it from "cleared"."""
    order = (*HARMFUL, "invalid", "inconclusive", "not_coincided", "cleared")
    verdicts = defaultdict(list)
    for row in summary.attribution:
        verdicts[row.fault].append(row.verdict)
    return {fault: min(own, key=order.index) for fault, own in verdicts.items()}


def in_brief(summary: Summary) -> Section:
    sentences = []
    for found in _diagnosed(summary):
        lead = found.lead
        others = f" Also: {', '.join(found.other_causes)}." if found.other_causes else ""
        sentences.append(f"{found.fault} on {lead.row.workload}: {lead.account(lead.gist)}{others}")
    return Section("Why", [Bullets(sentences)])


def in_full(summary: Summary, allowance: Allowance = UNLIMITED) -> Section:
    blocks: list[Block] = []
    for found in allowance.take(_TITLE, _diagnosed(summary), 12, "faults", "attribution.csv"):
        lead = found.lead
        assert lead.diagnosis is not None
        shown = allowance.take(_TITLE, found.harms, 4, "workloads of a fault", "attribution.csv")
        blocks += [
            Heading(f"{found.fault}, {found.verdict}: {lead.cause}", level=3, number=found.rank),
            Paragraph(f"On {lead.row.workload}: {lead.diagnosis.explanation}"),
            Bullets([_beside_the_lead(harm, lead) for harm in shown]),
            Paragraph(found.proven or lead.remedy, label="What to do:"),
        ]
    return Section(_TITLE, blocks)


def _diagnosed(summary: Summary) -> list[HarmfulFault]:
    return [found for found in harmful_faults(summary) if found.lead.diagnosis]


def _beside_the_lead(harm: Harm, lead: Harm) -> str:
    other_cause = "" if harm.cause == lead.cause else harm.cause
    return "; ".join(filter(None, (harm.row.in_brief, other_cause, harm.aftermath)))
