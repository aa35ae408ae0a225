"""What a shrink found, and every trial behind it: the content of shrink.json."""

from tailfault.analysis.model.measurements import ResultModel
from tailfault.features.search.loop import SearchEnding
from tailfault.features.search.shrink.delta_debugging import Episodes, Outcome, Standing


class EpisodeInfo(ResultModel):
    fault: str
    at_s: float
    length_s: float


class Trial(ResultModel):
    run: str
    """The name of its run's folder."""
    at_s: float
    """Where in that run it begins."""
    episodes: Episodes
    load: float
    outcome: Outcome
    reason: str


class CandidateDecision(ResultModel):
    episodes: Episodes
    load: float
    standing: Standing
    breaches: int
    no_breaches: int
    void: int


class Shrunk(ResultModel):
    format: int = 1
    version: str
    name: str
    seed: int
    ending: SearchEnding
    reason: str | None
    seconds: float
    timeline: tuple[EpisodeInfo, ...]
    """In order of time. Everything else names an episode by its place here, from 0."""
    original_load: float
    kept: Episodes | None
    """None if nothing was shown to breach; empty if the service breaches with no episode."""
    load: float | None
    minimal: bool
    lowest_load: bool
    lower_loads: tuple[float, ...]
    """Those that could be tried."""
    quiet_s: float
    """Longer quiet spells were cut to this."""
    filling_s: float = 0
    """The load ran for this long before a run's first episode, so that streams were in flight."""
    notes: tuple[str, ...]
    decisions: tuple[CandidateDecision, ...]
    trials: tuple[Trial, ...]

    @property
    def is_complete(self) -> bool:
        return bool(self.kept) and self.minimal and self.lowest_load and self.ending == "settled"

    def decision(self, episodes: Episodes, load: float) -> CandidateDecision | None:
        return next((each for each in self.decisions if (each.episodes, each.load) == (episodes, load)), None)
