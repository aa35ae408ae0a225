"""Somewhere else for a workload's requests to go: another build, or a standby. Its dumps hold no secret."""

from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import Field, ValidationError, field_serializer, model_validator

from tailfault import redaction
from tailfault.settings import InputPath, SettingError, Settings
from tailfault.sim.settings import SimulatorSettings
from tailfault.workloads.fields import Headers, Text, Url, Variable
from tailfault.workloads.pipeline.stage import PipelineStage
from tailfault.workloads.workload import Workload

Aimed = TypeVar("Aimed", bound=Workload)

_FOR_TLS = ("ca_file", "client_cert", "client_key")


class Aim(Settings):
    """What replaces a call's own settings. A URL alone may stand for it."""

    url: Url | None = Field(default=None, repr=False)
    """Replaces the scheme, host and port of the workload's URL. Its path and query stay, unless this URL has
    its own."""
    model: Text | None = None
    """Replaces the model's name, in the workloads and stages that name one."""
    headers: Headers = Field(default={}, repr=False)
    """Replace the workload's headers of the same names. Its other headers, including its key, are still
    sent."""
    api_key_env: Variable | None = None
    """Replaces the workload's `api_key_env`."""
    ca_file: InputPath | None = None
    """Replaces the workload's `ca_file`."""

    def applied_to(self, call: Aimed) -> Aimed:
        """Raises SettingError if the two don't go together."""
        changes: dict[str, Any] = {}
        if self.url:
            changes["url"] = _moved(call.url, self.url)
            if urlsplit(self.url).scheme == "http":
                changes |= dict.fromkeys(_FOR_TLS)
        if self.ca_file:
            changes["ca_file"] = self.ca_file
        if self.model and has_model(call):
            changes["model"] = self.model
        replaced = {name.lower() for name in self.headers} | (
            {"authorization"} if self.api_key_env else set()
        )
        if replaced:
            kept = {name: value for name, value in call.headers.items() if name.lower() not in replaced}
            changes["headers"] = kept | self.headers
        if "authorization" in replaced:
            changes["api_key_env"] = self.api_key_env
        if not changes:
            return call
        try:
            type(call).model_validate(
                call.model_dump(mode="json", by_alias=True, exclude_unset=True) | changes
            )
        except ValidationError as error:
            detail = error.errors()[0]
            raise SettingError(str(detail.get("ctx", {}).get("error") or detail["msg"])) from None
        return call.model_copy(update=changes)

    @property
    def lacks_a_secret(self) -> bool:
        return any(redaction.REMOVED in text for text in (self.url or "", *self.headers.values()))

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_url(cls, given: object) -> object:
        return {"url": given} if isinstance(given, str) else {} if given is None else given

    @field_serializer("url")
    def _shown_url(self, url: str | None) -> str | None:
        return url and redaction.url_without_secrets(url)

    @field_serializer("headers")
    def _shown_headers(self, headers: dict[str, str]) -> dict[str, str]:
        return {name: redaction.header_without_secrets(name, value) for name, value in headers.items()}


class Destination(Aim):
    node: str | None = None
    """The node that runs this target's simulated server, or its relay in a namespace lab. By default, the
    lab's `services`."""
    simulator: SimulatorSettings | None = None
    """Speeds for this target's own simulated server, which override the scenario's."""

    def speeds(self, usual: SimulatorSettings) -> SimulatorSettings:
        own = self.simulator
        return usual.model_copy(
            update={key: getattr(own, key) for key in own.model_fields_set} if own else {}
        )

    def in_words(self, otherwise: str) -> str:
        """`otherwise` is what to call it without a URL."""
        speeds = self._only_given(self.simulator) or {}
        details = [f"model {redaction.text_without_secrets(self.model)}"] if self.model else []
        details += [f"{key} {value}" for key, value in speeds.items()]
        return (
            (self._shown_url(self.url) or otherwise)
            + (f" at {self.node}" if self.node else "")
            + (f" ({', '.join(details)})" if details else "")
        )

    @field_serializer("simulator")
    def _only_given(self, simulator: SimulatorSettings | None) -> dict[str, Any] | None:
        """The rest are the scenario's, and not the defaults."""
        return simulator.model_dump(mode="json", exclude_unset=True) if simulator else None


def has_model(call: Workload) -> bool:
    return call.streams if isinstance(call, PipelineStage) else "model" in type(call).model_fields


def _moved(own: str | None, other: str) -> str:
    """`other`, with the path and the query of `own` where it has none itself."""
    old, new = urlsplit(own or ""), urlsplit(other)
    return new._replace(
        path=new.path if new.path.strip("/") else old.path, query=new.query or old.query
    ).geturl()
