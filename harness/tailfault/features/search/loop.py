"""The loop that every search runs: play a round as an ordinary run, read it, and choose the next.

It stops when the search is settled, the time is up, the user presses Ctrl-C or the environment breaks, and
concludes from whatever was reached. What to play, and what a run shows, is each search's own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Generic, Literal, Protocol, TypeVar

from tailfault.errors import TailfaultError
from tailfault.experiments.interruption import Interruption
from tailfault.experiments.live.messages import StoppingRule
from tailfault.experiments.live.progress import RunProgress, UserInterface
from tailfault.scenario.forecast import about
from tailfault.scenario.plan import Plan
from tailfault.scenario.scenario import MAX_SEED, Scenario
from tailfault.store.reader import open_run
from tailfault.store.run import Run

SearchEnding = Literal["settled", "out_of_time", "aborted", "interrupted", "broken"]
Player = Callable[[Scenario, int, Path, StoppingRule | None], Run]
"""Plays a scenario with a seed, into a folder. The rule ends one that goes on until it is decided."""

_SPARE_TIME = 1.25
"""Starting and saving a round may take this much longer than it ever has."""


class PlannedRound(Protocol):
    @property
    def scenario(self) -> Scenario: ...

    @property
    def duration_s(self) -> float:
        """With a rule, it is only expected."""

    @property
    def rule(self) -> StoppingRule | None: ...


Round = TypeVar("Round", bound=PlannedRound)
Conclusion = TypeVar("Conclusion")


class SearchLoop(ABC, Generic[Round, Conclusion]):
    noun: str
    """What its messages and folders call a round."""

    def __init__(
        self,
        seed: int,
        time_s: float,
        folder: Path,
        play: Player,
        tell: Callable[[str], None],
        clock: Callable[[], float],
    ) -> None:
        self._seed = seed
        self._time_s = time_s
        self._folder = folder
        self._play = play
        self._tell = tell
        self._clock = clock
        self._began = clock()
        self._took_s: list[float] = []
        """For each round that was played and read."""
        self._overhead_s = 0.0

    def to_the_end(self) -> Conclusion:
        """Raises if no round could be played. After the first, the conclusion says how it ended."""
        with Interruption():
            try:
                ending, reason = self._play_rounds()
            except KeyboardInterrupt:
                ending, reason = (
                    "interrupted",
                    f"It was interrupted; the {self.noun} under way does not count.",
                )
            except TailfaultError as error:
                if not self._took_s:
                    raise
                ending, reason = "broken", str(error)
            return self._concluded(ending, reason)

    def _play_rounds(self) -> tuple[SearchEnding, str | None]:
        while not self._is_settled():
            number, began = len(self._took_s) + 1, self._clock()
            planned = self._next_round(number)
            if planned is None:
                return "out_of_time", self._out_of_time()
            length = f"about {about(planned.duration_s)}" if planned.rule else f"{planned.duration_s:.0f} s"
            self._tell(f"{self.noun.title()} {number}, {length}: {self._describe(planned)}")
            run = self._play(planned.scenario, self._seed_of(number), self._folder_of(number), planned.rule)
            self._learn(number, planned, run)
            self._took_s.append(self._clock() - began)
            self._overhead_s = max(self._overhead_s, self._took_s[-1] - run.manifest.duration_s)
            if run.ending.how == "aborted":
                stopped = f"abort_if stopped {self.noun} {number}: {run.ending.reason}."
                if reason := self._after_abort(planned, run, stopped):
                    return "aborted", reason
        return "settled", None

    @abstractmethod
    def _is_settled(self) -> bool:
        """Whether more rounds have nothing to add."""

    @abstractmethod
    def _next_round(self, number: int) -> Round | None:
        """None if the time that is left allows none."""

    @abstractmethod
    def _out_of_time(self) -> str:
        """A sentence that says so, and what to do."""

    @abstractmethod
    def _describe(self, planned: Round, /) -> str:
        """What the round plays, in a few words."""

    @abstractmethod
    def _learn(self, number: int, planned: Round, run: Run, /) -> None:
        """Reads the round's run, and tells the user what it showed."""

    def _after_abort(self, planned: Round, run: Run, stopped: str, /) -> str | None:
        """The reason for which no further round may follow; None to go on."""
        return stopped

    @abstractmethod
    def _concluded(self, ending: SearchEnding, reason: str | None) -> Conclusion: ...

    def _seed_of(self, number: int) -> int:
        return (self._seed + number) % MAX_SEED

    def _folder_of(self, number: int) -> Path:
        return self._folder / f"{self.noun}-{number:02}"

    @property
    def _elapsed_s(self) -> float:
        return self._clock() - self._began

    @property
    def _left_s(self) -> float:
        return self._time_s - self._elapsed_s

    @property
    def _spare_s(self) -> float:
        """What to allow a round beyond its load."""
        return _SPARE_TIME * self._overhead_s


def quiet_player(ui: UserInterface, about_the_rest: str | None) -> Player:
    """Plays real runs, with no progress shown and nothing said twice.

    The first run's question is asked with `about_the_rest` added, and covers them all. With None, the user
    has agreed already.
    """
    from tailfault.experiments.trial import trial  # it loads the reports, which a live look has no use for

    quiet = _QuietInterface(ui, about_the_rest)

    def play(scenario: Scenario, seed: int, folder: Path, rule: StoppingRule | None) -> Run:
        trial(scenario, seed, folder, quiet, rule)
        return open_run(folder)

    return play


class _QuietInterface:
    def __init__(self, ui: UserInterface, about_the_rest: str | None) -> None:
        self._ui = ui
        self._about_the_rest = about_the_rest
        self._said: set[str] = set()

    def confirm(self, question: str) -> None:
        if self._about_the_rest is not None:
            self._ui.confirm(f"{question} {self._about_the_rest}")
            self._about_the_rest = None

    def say(self, sentence: str) -> None:
        if sentence not in self._said:
            self._ui.say(sentence)
            self._said.add(sentence)

    def begin(self, plan: Plan) -> None:
        pass

    def show(self, progress: RunProgress) -> None:
        pass
