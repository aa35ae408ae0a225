"""The `path` key: what `tailfault check` holds the network path to."""

from typing import Annotated, Any, Literal

from pydantic import Field, SerializerFunctionWrapHandler, field_serializer

from tailfault.scenario.slos import Limits
from tailfault.settings import ONE_OR_MORE, BitsPerSecond, PositiveSeconds, Settings, Share


class Budgets(Settings):
    """Times are of a round trip."""

    latency: Limits | None = None
    jitter: Limits | None = None
    loss: Share | None = None
    mtu: int | None = Field(None, ge=68, le=65_535)
    allow_black_hole: bool = False


class PathLimits(Budgets):
    outage: PositiveSeconds | None = None
    protect: Budgets | None = None
    """What differs on the protect path."""
    load: BitsPerSecond | None = None
    """In place of the workloads' offered rate."""
    skip: Annotated[tuple[Literal["load", "protect"], ...], ONE_OR_MORE] = ()
    """Parts that are neither measured nor judged."""
    probe_for: PositiveSeconds = Field(2.0, ge=0.5, le=60)

    @field_serializer("protect", mode="wrap")
    def _only_given(self, protect: Budgets | None, write: SerializerFunctionWrapHandler) -> Any:
        """A key that is left out is the working path's, and a null lifts its budget."""
        if protect is None:
            return None
        written = write(protect)
        return {key: written.get(key) for key in Budgets.model_fields if key in protect.model_fields_set}

    def on_protect(self) -> Budgets:
        own = self.protect.model_fields_set if self.protect else set()
        return Budgets.model_construct(
            **{key: getattr(self.protect if key in own else self, key) for key in Budgets.model_fields}
        )
