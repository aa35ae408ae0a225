"""Any one HTTP request, repeated at a rate or as a trace says: health checks, telemetry, a plain JSON API."""

import codecs
import json
import mimetypes
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from tailfault import redaction
from tailfault.inputs.files import InputFile
from tailfault.settings import InputPath, SettingError
from tailfault.workloads.arrivals import Arrivals, random_stream
from tailfault.workloads.fields import TOKEN, ExpectBody, as_json, whole_number
from tailfault.workloads.pacing import Paced
from tailfault.workloads.script import FixedScript, with_body
from tailfault.workloads.traffic import Grid, Traffic, column
from tailfault.workloads.workload import MAX_BODY_BYTES

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class Http(Paced):
    default_arrivals: ClassVar[Arrivals] = "constant"

    kind: Literal["http"] = "http"
    method: str | None = None
    """Any method but `CONNECT`. By default `GET`, or `POST` with a body."""
    path: str | None = Field(default=None, repr=False)
    """The path to request, for a `url` that has none. Without a `url` it is `/health` by default."""
    body: Any = Field(default=None, repr=False)
    """Text is sent as `text/plain`, and a mapping or a list as JSON. `${NAME}`, in capitals, is read from the
    environment."""
    body_file: InputPath | None = None
    """A file to send as it is, with a content type guessed from its name."""
    expect: tuple[Annotated[int, whole_number(200, 599)], ...] | None = None
    """The status, or a list of them, that counts as success; by default, any 2xx. Redirects are not
    followed."""
    expect_body: ExpectBody | None = None
    """What the answer's body must hold to count as a success."""

    def traffic(self, name: str, load: float, grid: Grid, seed: int) -> Traffic:
        timing = self.timing(name, load, grid, random_stream(seed, name))
        hidden = redaction.json_secrets(self.body)
        body, content_type = self._content(
            redaction.with_variables(self.body, f"workloads.{name}.body", hidden)
        )
        if self.body_file:
            with suppress(ValueError, RecursionError):  # only JSON can be searched
                hidden += redaction.json_secrets(json.loads(body))
        method = self.method or ("POST" if content_type else "GET")
        path = self.path or (None if self.url else "/health")
        envelope = self._envelope(name, method, path, {"Content-Type": content_type} if content_type else {})
        has_length = content_type or method in ("POST", "PUT", "PATCH")
        message = with_body(envelope.head, body) if has_length else envelope.head + b"\r\n"
        shown_path = (path or self._own_path or "/").partition("?")[0]
        return Traffic(
            name=name,
            description=f"{method} {shown_path} at {self.rates(load).offered_rps:,.6g}/s, {timing.pattern}",
            peak_note=timing.peak_note,
            notes=(*timing.notes, *self._body_notes(body, content_type)),
            duration_s=grid.duration_s,
            due_s=timing.due_s,
            request_bytes=len(message),
            envelope=replace(envelope, secrets=(*envelope.secrets, *hidden)),
            script=FixedScript((message,), column([0])),
            preflight=FixedScript((message,), column([0])),
            timeout_s=self.timeout,
            statuses=self.expect or Traffic.statuses,
            expect_body=self.expect_body or ExpectBody(),
        )

    def redacted(self) -> dict[str, Any]:
        saved = super().redacted()
        if self.path:
            saved["path"] = redaction.url_without_secrets(self.path)
        for key in saved.keys() & {"body", "expect_body"}:
            saved[key] = redaction.json_without_secrets(saved[key])
        return saved

    def _content(self, body: Any) -> tuple[bytes, str | None]:
        """The body and its media type, which is None when there is no body."""
        if self.body_file is not None:
            guessed, _ = mimetypes.guess_type(self.body_file.name)
            return InputFile.at(self.body_file, MAX_BODY_BYTES).read(), guessed or "application/octet-stream"
        if body is None:
            return b"", None
        if isinstance(body, str):
            return body.encode(errors="replace"), "text/plain; charset=utf-8"
        return json.dumps(body, separators=(",", ":")).encode(), "application/json"

    def _body_notes(self, body: bytes, content_type: str | None) -> Iterator[str]:
        if self.body_file and content_type == "application/json" and body.startswith(_BYTE_ORDER_MARKS):
            yield (
                f"{self.body_file.name} is sent as it is, with a byte order mark that many servers refuse in "
                "JSON. Save it as UTF-8 without one."
            )

    @field_validator("method")
    @classmethod
    def _is_a_method(cls, method: str | None) -> str | None:
        if method is not None and (not TOKEN.fullmatch(method) or method.upper() == "CONNECT"):
            raise ValueError("is not a method that can be sent; write one such as GET or POST")
        return method and method.upper()

    @field_validator("path")
    @classmethod
    def _is_a_path(cls, path: str | None) -> str | None:
        if path is not None and not (path.startswith("/") and path.isprintable()):
            raise ValueError("must be one line that starts with a slash, such as /health")
        return path

    @field_validator("body")
    @classmethod
    def _fits_json(cls, body: object) -> object:
        return as_json(body)

    @field_validator("expect", mode="before")
    @classmethod
    def _one_or_several(cls, expect: object) -> object:
        if expect == []:
            raise ValueError("lists no status, so nothing could succeed; write one such as [200, 204]")
        return [expect] if isinstance(expect, int | str) else expect

    @model_validator(mode="after")
    def _says_each_thing_once(self) -> Self:
        if self.body is not None and self.body_file is not None:
            raise ValueError("has both `body` and `body_file`; keep one")
        if self.path and self._own_path:
            raise ValueError("has a `path` and a `url` with a path of its own; keep one")
        if self.method == "HEAD" and self.expect_body and self.expect_body.names_content:
            raise SettingError("can't be met, since the answer to HEAD has no body; use GET", "expect_body")
        return self
