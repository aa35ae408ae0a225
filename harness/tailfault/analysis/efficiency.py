"""What tokens cost."""

from collections.abc import Sequence

from tailfault.analysis.conditions import History
from tailfault.analysis.explanations import Efficiency
from tailfault.analysis.subject import Subject
from tailfault.store.run import Run


def efficiency(run: Run, subjects: Sequence[Subject], history: History) -> list[Efficiency]:
    return []
