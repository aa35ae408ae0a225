"""One run among many, for the experiments that search: played, judged and summed up without a word."""

from pathlib import Path

from tailfault.analysis.analyse import analyse
from tailfault.analysis.model.summary import Summary
from tailfault.errors import CleanUpIncomplete, EnvironmentFailure
from tailfault.experiments.interruption import Interruption
from tailfault.experiments.live.progress import RunProgress, UserInterface
from tailfault.experiments.run import run_plan
from tailfault.reports.folder import write_reports
from tailfault.scenario.plan import Plan, make_plan
from tailfault.scenario.scenario import Scenario
from tailfault.store.reader import open_run


class QuietInterface:
    """An audience that is told nothing twice, and is spared each run's progress."""

    def __init__(self, ui: UserInterface) -> None:
        self._ui = ui
        self._heard: set[str] = set()

    def confirm(self, question: str) -> None:
        """A question about another load is a new one."""
        if question not in self._heard:
            self._ui.confirm(question)
            self._heard.add(question)

    def say(self, sentence: str) -> None:
        if sentence not in self._heard:
            self._ui.say(sentence)
            self._heard.add(sentence)

    def begin(self, plan: Plan) -> None:
        pass

    def show(self, progress: RunProgress) -> None:
        pass


def trial(scenario: Scenario, seed: int, folder: Path, ui: UserInterface) -> Summary:
    """Leaves an ordinary run folder. Raises, once that is saved, if no further run should follow."""
    with Interruption() as interruption:
        ending = run_plan(make_plan(scenario, seed), folder, ui)
    run = open_run(folder)
    analysis = analyse(run)
    write_reports(folder, run, analysis)
    if ending.leftovers:
        raise CleanUpIncomplete(ending.leftovers)
    if ending.how == "broken":
        raise EnvironmentFailure(f"the run in {folder} ended early: {ending.reason}")
    if interruption.requested:
        raise KeyboardInterrupt
    return analysis.summary
