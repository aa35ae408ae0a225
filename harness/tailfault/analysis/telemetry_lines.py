"""Telemetry, binned for drawing."""

from tailfault.analysis.conditions import History
from tailfault.analysis.results import TelemetryLine
from tailfault.store.run import Run


def telemetry_lines(run: Run, history: History) -> list[TelemetryLine]:
    return []
