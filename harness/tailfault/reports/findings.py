"""What a review reads first: each fault that did harm, with how much, why, and what to do about it."""

from collections import defaultdict
from dataclasses import dataclass

from tailfault import wording
from tailfault.analysis.model.findings import Diagnosis
from tailfault.analysis.model.summary import Summary
from tailfault.reports.comparison_rows import proven_remedy
from tailfault.reports.rows import FaultRow, fault_rows

HARMFUL = ("blamed", "coincided")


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
        return self.diagnosis.gist or self.diagnosis.explanation if self.diagnosis else ""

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

    def told(self, explanation: str) -> str:
        """Between the cause and the aftermath."""
        after = self.aftermath
        return f"{self.cause}. {explanation}" + (f" {after[0].upper()}{after[1:]}." if after else "")


@dataclass(frozen=True)
class Finding:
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
        told = self.lead.diagnosis
        return [
            f"{wording.words(harm.diagnosis.mechanism)} on {harm.diagnosis.workload}"
            for harm in self.harms
            if told and harm.diagnosis and harm.diagnosis.mechanism != told.mechanism
        ]


def findings(summary: Summary) -> list[Finding]:
    """In the analysis's own ranking."""
    diagnoses = {(each.workload, each.fault): each for each in summary.diagnoses}
    harms = defaultdict(list)
    for row in fault_rows(summary):
        if row.result.verdict in HARMFUL:
            workload, fault = row.result.workload, row.result.fault
            harms[fault].append(
                Harm(row, diagnoses.get((workload, fault)), proven_remedy(summary, fault, workload))
            )
    return [Finding(rank, fault, tuple(own)) for rank, (fault, own) in enumerate(harms.items(), 1)]


def standings(summary: Summary) -> dict[str, str]:
    """Each fault's gravest verdict on any workload, in rank: one open question keeps it from "cleared"."""
    order = (*HARMFUL, "invalid", "inconclusive", "not_coincided", "cleared")
    verdicts = defaultdict(list)
    for row in summary.attribution:
        verdicts[row.fault].append(row.verdict)
    return {fault: min(own, key=order.index) for fault, own in verdicts.items()}
