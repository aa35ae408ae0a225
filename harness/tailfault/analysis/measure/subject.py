"""Everything that is known of one workload before any fault or SLO is judged on it."""

from collections.abc import Sequence
from dataclasses import dataclass

from tailfault.analysis.measure.closed_loop import Stalls
from tailfault.analysis.measure.conditions import History
from tailfault.analysis.measure.ledger import Ledger
from tailfault.analysis.measure.own_lag import LagSamples, OwnLag, Sending, judge_sending
from tailfault.analysis.measure.requests import Requests
from tailfault.analysis.measure.service import Holding, judge_holding
from tailfault.analysis.measure.stage_times import StageTimes, stage_times
from tailfault.analysis.measure.stoppage import Stoppage, find_stoppage
from tailfault.store.run import Run


@dataclass(frozen=True)
class Subject:
    traffic: Requests
    ledger: Ledger
    lag: OwnLag
    sending: Sending
    holding: Holding
    stoppage: Stoppage | None
    stalls: Stalls
    stages: tuple[StageTimes, ...]

    @classmethod
    def of(cls, run: Run, name: str, history: History, processes: Sequence[LagSamples]) -> "Subject":
        traffic = Requests.of(run, name, history.horizon_s)
        ledger = Ledger.of(run, traffic, history)
        sending = judge_sending(traffic, history)
        # A lagging generator makes backlog and timeouts of its own, which must not be laid on the service.
        holding = Holding() if sending.lagging else judge_holding(ledger, history)
        stoppage = None if sending.lagging else find_stoppage(ledger, history)
        if stoppage and stoppage.for_good and holding.problem:
            # It was no overload. A timeline can still say which fault was on when it happened.
            holding = Holding(stoppage.sentence if history.manifest.mode == "switchback" else None)
        lag = OwnLag.of(processes, traffic)
        stalls = Stalls.of(traffic, history)
        stages = stage_times(run, traffic, history.horizon_s)
        return cls(traffic, ledger, lag, sending, holding, stoppage, stalls, stages)

    @property
    def name(self) -> str:
        return self.traffic.name

    @property
    def problem(self) -> str | None:
        """Why no fault can be judged on this workload, if none can."""
        return self.holding.problem or self.sending.problem
