"""Everything that is known of one workload before any fault or SLO is judged on it."""

from collections.abc import Sequence
from dataclasses import dataclass

from tailfault.analysis.closed_loop import Stalls
from tailfault.analysis.conditions import History
from tailfault.analysis.generator import Sending, judge_sending
from tailfault.analysis.in_flight import Margins
from tailfault.analysis.own_lag import Confessions, OwnLag
from tailfault.analysis.percentiles import select
from tailfault.analysis.service import Holding, judge_holding
from tailfault.analysis.signals import Signals
from tailfault.analysis.stage_times import StageTimes, stage_times
from tailfault.analysis.traffic import Traffic
from tailfault.records import CONTROL
from tailfault.store.run import Run


@dataclass(frozen=True)
class Subject:
    traffic: Traffic
    signals: Signals
    lag: OwnLag
    sending: Sending
    holding: Holding
    margins: Margins
    stalls: Stalls
    stages: tuple[StageTimes, ...]
    crossing_ms: float | None
    """How long its streams last, if many of them run on past their own window and washout."""

    @classmethod
    def of(cls, run: Run, name: str, history: History, processes: Sequence[Confessions]) -> "Subject":
        traffic = Traffic.of(run, name, history.horizon_s)
        signals = Signals.of(run, traffic, history.horizon_s)
        sending = judge_sending(traffic, history)
        margins = Margins.of(traffic, history)
        # A lagging generator makes backlog and timeouts of its own, which must not be laid on the service.
        holding = Holding() if sending.lagging else judge_holding(traffic, signals, history, margins.wait_s)
        lag = OwnLag.of(processes, traffic)
        stalls = Stalls.of(traffic, history)
        stages = stage_times(run, traffic, history.horizon_s)
        return cls(
            traffic, signals, lag, sending, holding, margins, stalls, stages, _crossing_ms(traffic, history)
        )

    @property
    def name(self) -> str:
        return self.traffic.name

    @property
    def problem(self) -> str | None:
        """Why no fault can be judged on this workload, if none can."""
        return self.holding.problem or self.sending.problem


def _crossing_ms(traffic: Traffic, history: History) -> float | None:
    slots_s = [w.washout_end_s - w.start_s for w in history.settled_windows if w.condition != CONTROL]
    if not traffic.info.streams or not slots_s:
        return None
    length_ms = select(traffic.column("last_token_ms"), 50)
    return length_ms if length_ms > 1000 * min(slots_s) / 2 else None
