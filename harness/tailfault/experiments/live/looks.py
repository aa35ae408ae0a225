"""The controller's end of the looker. It asks for a look when one is worth it, and never waits for one."""

from collections.abc import Sequence
from pathlib import Path

from tailfault.analysis.model.standing import Standing
from tailfault.errors import EnvironmentFailure
from tailfault.experiments.live.messages import Look, Looked, StartLooking, StoppingRule
from tailfault.nodes.node import LocalNode
from tailfault.store.model import Window

_LOOKER = "tailfault.experiments.live.looker"
_PATIENCE_S = 120.0
"""Beside ten times what the last look took. On a busy machine it gets a tenth of a core."""
_LONGEST_POLL_S = 1.0


class Looks:
    def __init__(self, folder: Path, rule: StoppingRule | None = None) -> None:
        """Starts the process, which loads while the run is set up. The folder need not be there yet."""
        self._child = LocalNode().start("the live analysis", _LOOKER)
        self._child.send(StartLooking(str(folder.absolute()), rule))
        from tailfault.analysis.standing import is_worth_a_look  # it loads all of the analysis

        self._is_worth_a_look = is_worth_a_look
        self._looked_s = self._polled_s = self._took_s = 0.0
        self._waited_s: float | None = None
        """None while no look is under way."""

    def poll(self, now_s: float, settled_s: float, windows: Sequence[Window]) -> Standing | None:
        """The answer to a look, if one has come. Raises EnvironmentFailure if none will."""
        answers = self._child.drain(Looked)
        if self._child.gone:
            raise EnvironmentFailure(self._child.exit_reason())
        # A long pause between polls is ours, as after Ctrl-Z.
        passed_s, self._polled_s = min(now_s - self._polled_s, _LONGEST_POLL_S), now_s
        if self._waited_s is None:
            if settled_s > windows[0].start_s and self._is_worth_a_look(settled_s, self._looked_s, windows):
                self._child.send(Look())
                self._looked_s, self._waited_s = settled_s, 0.0
        elif answers:
            self._took_s, self._waited_s = self._waited_s, None
            return Standing.model_validate(answers[0].standing)
        else:
            self._waited_s += passed_s
            if self._waited_s > _PATIENCE_S + 10 * self._took_s:
                raise EnvironmentFailure(f"{self._child.name} said nothing for {self._waited_s:.0f} s")
        return None

    def close(self) -> None:
        """It has nothing to save."""
        self._child.process.kill()
        self._child.close()
