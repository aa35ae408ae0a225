"""The `telemetry.capture` key."""

from tailfault.settings import Settings


class Capture(Settings):
    node: str | None = None
