"""Why each blamed fault hurt."""

from collections.abc import Sequence

from tailfault.analysis.conditions import History
from tailfault.analysis.diagnosis.slowest import slowest_requests as slowest_requests
from tailfault.analysis.explanations import Diagnosis
from tailfault.analysis.results import Attribution
from tailfault.analysis.subject import Subject
from tailfault.store.run import Run


def diagnose(
    run: Run, subjects: Sequence[Subject], rows: Sequence[Attribution], history: History
) -> list[Diagnosis]:
    return []
