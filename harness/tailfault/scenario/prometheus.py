"""The `telemetry.prometheus` and `telemetry.price` keys."""

from tailfault.settings import Settings


class Endpoint(Settings):
    node: str | None = None


class Price(Settings):
    per_hour: float | None = None
    per_kwh: float | None = None
    currency: str = "USD"
