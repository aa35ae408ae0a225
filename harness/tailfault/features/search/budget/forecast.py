"""How long a search should take, and what sets that: its rounds are laid out against cliffs with no noise."""

from bisect import bisect
from collections.abc import Iterator

from tailfault.features.search.budget.ladder import Guess, next_rungs
from tailfault.features.search.budget.question import Question
from tailfault.features.search.budget.rounds import RoundLayout, Timings, lay_out, scarcest
from tailfault.features.search.levels import LevelFinding
from tailfault.scenario.forecast import Forecast, about
from tailfault.wording import figure, measure

_LONG_WINDOW_S = 5.0


def forecast(question: Question, timings: Timings, overhead_s: float, guess: Guess | None) -> Forecast:
    """Without the pilot. `overhead_s` is what a round takes beyond its load.

    The soonest is for a cliff where it is guessed to be, or else in the middle of the range, and the latest
    for one that takes some finding.
    """
    ladder = question.ladder
    cliff = ladder.top // 2 if guess is None else bisect(ladder.levels, sum(guess) / 2)
    harder = 7 * ladder.top // 8 if guess is None else cliff
    searches = [
        list(_rounds(question, timings, cliff, guess)),
        list(_rounds(question, timings, harder, None)),
    ]
    soonest_s, latest_s = sorted(
        sum(each.expected_s + overhead_s for each in rounds) + rounds[-1].holding_s for rounds in searches
    )
    fewest, most = sorted(map(len, searches))
    rounds = f"{fewest}" if fewest == most else f"{fewest} to {most}"
    _, requests, objective = scarcest(question, timings.per_second)
    rate = timings.per_second[objective.workload]
    because = (
        f"That is {rounds} rounds, and the SLO on the {measure(objective.metric, objective.percentile)} of "
        f"{objective.workload} needs {requests:,} requests at the level that holds"
    )
    because += f": {about(requests / rate)} at {figure(rate, 2)}/s." if rate else "."
    if (window_s := searches[0][-1].window_s) >= _LONG_WINDOW_S:
        because += f" Its requests need windows of {about(window_s)}."
    return Forecast(soonest_s, latest_s, because)


def _rounds(question: Question, timings: Timings, cliff: int, guess: Guess | None) -> Iterator[RoundLayout]:
    findings: dict[int, LevelFinding] = {}
    while rungs := next_rungs(question.ladder, [findings], guesses=[guess])[: question.levels_in_a_round]:
        yield lay_out(question, rungs, timings)
        for rung in rungs:
            rounds = findings[rung].rounds + 1 if rung in findings else 1
            findings[rung] = LevelFinding("holds" if rung < cliff else "breaks", rounds)
