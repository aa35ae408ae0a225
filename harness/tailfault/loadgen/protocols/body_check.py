"""Judges the body of an answer whose status was expected. A server may send an error, or nothing, with a 200.

A message quotes the server only after a colon, and only for an error: a good answer may hold a token.
"""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tailfault.loadgen.protocols.judgement import error_message_in, failure_in
from tailfault.workloads.pipeline.placeholders import field_at

_TYPE, _ENCODING, _JSON_LENGTH = b"content-type", b"content-encoding", b"inference-header-content-length"
HEADERS = frozenset({_TYPE, _ENCODING, _JSON_LENGTH})

Headers = Mapping[bytes, bytes]

_ALWAYS_PARSED_BYTES = 16_000
_MOST_INFLATED_BYTES = 64_000_000
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_JSON_OPENING = re.compile(rb'\s*+(?:\[\s*+)*+\{\s*+(?:["}]|$)')
_WEB_PAGE = re.compile(rb"\s*<(?:!doctype html|html)", re.IGNORECASE)
_decode_json = json.JSONDecoder().raw_decode


class _Wrong(Exception):
    pass


@dataclass
class BodyCheck:
    """One workload's. Model servers answer in many forms, so it learns from the answers which to ask for."""

    has: Sequence[str] = ()
    equals: Mapping[str, Any] = field(default_factory=dict)
    contains: str = ""
    needs_result: bool = False
    _gave_json: bool = False
    _gave_outputs: bool = False
    _last_good: tuple[bytes, int, Headers] | None = None
    """Small answers are often all the same, and comparing costs less than parsing."""

    def needs_all(self, opening: bytearray, headers: Headers) -> bool:
        """Whether a long body must be kept to be judged. A download need not."""
        return bool(self.contains) or _ENCODING in headers or self._is_json(opening, headers)

    def problem_with(self, body: bytes, status: int, headers: Headers) -> str | None:
        answer = (body, status, headers)
        if answer == self._last_good:
            return None
        try:
            if body and _ENCODING in headers:
                if (plain := self._inflated(body, headers[_ENCODING].lower())) is None:
                    return None
                body = plain
            self._check(body, status, headers)
        except _Wrong as wrong:
            return str(wrong)
        self._last_good = answer
        return None

    def _check(self, body: bytes, status: int, headers: Headers) -> None:
        is_json = self._is_json(body, headers)
        if not body or body.isspace():
            if self._names_content or (status == 200 and self.needs_result):
                raise _Wrong("the answer is empty")
            if status == 200 and is_json:
                raise _Wrong("the answer is empty, though typed as JSON; if that is normal, see expect_body")
        elif is_json:
            if status < 300 or self._names_content:
                self._check_json(body, status, headers.get(_JSON_LENGTH))
        elif self.needs_result and _WEB_PAGE.match(body):
            raise _Wrong("the answer is a web page, and not a model's result")
        if self.contains and self.contains.encode() not in body:
            raise _Wrong("the answer lacks the text in expect_body")

    @property
    def _names_content(self) -> bool:
        return bool(self.has or self.equals or self.contains)

    def _is_json(self, body: bytes | bytearray, headers: Headers) -> bool:
        """Many servers send JSON under another type, or none."""
        return (
            b"json" in headers.get(_TYPE, b"")
            or _JSON_LENGTH in headers
            or _JSON_OPENING.match(body) is not None
            or bool(self.has or self.equals)
            or self._gave_json
        )

    def _check_json(self, body: bytes, status: int, json_length: bytes | None) -> None:
        """`json_length` is where KServe's binary tensors begin."""
        binary_at = int(json_length[:20]) if json_length and json_length.isdigit() else None
        if binary_at is not None or len(body) <= _ALWAYS_PARSED_BYTES or not self._passes_unparsed(body):
            answer = _parsed(body[:binary_at])
            if status < 300 and self._is_an_error(answer):
                raise _Wrong(f"the answer is an error: {error_message_in(json.dumps(answer).encode())}")
            if binary_at is not None:
                _check_tensors(answer, len(body) - binary_at)
            self._check_fields(answer)
        if self.needs_result:
            self._check_form(body)

    def _check_form(self, result: bytes) -> None:
        self._gave_json = True
        if b'"outputs"' in result:
            self._gave_outputs = self._gave_outputs or b'"model_name"' in result
        elif self._gave_outputs:
            raise _Wrong('the answer lacks the "outputs" that earlier ones had')

    def _check_fields(self, answer: Any) -> None:
        for path in self.has:
            if _field(answer, path) is None:
                raise _Wrong(f'the answer\'s "{path}" is null')
        for path, expected in self.equals.items():
            if _field(answer, path) != expected:
                raise _Wrong(f'the answer\'s "{path}" is not the value in expect_body')

    def _passes_unparsed(self, body: bytes) -> bool:
        """Parsing a megabyte would make every other request late. Whatever is in doubt is parsed."""
        if self.has or self.equals or b'"error' in body:
            return False
        opening, closing = body[:1], body[-8:].rstrip()[-1:]
        return opening + closing in (b"{}", b"[]") and body.count(opening) == body.count(closing)

    def _is_an_error(self, answer: Any) -> bool:
        """GraphQL and JSON:API list theirs under `errors`. A user who names either field knows better."""
        if not isinstance(answer, dict) or "error" in self.equals or "errors" in self.equals:
            return False
        errors = answer.get("errors")
        return failure_in(answer) or bool(errors and isinstance(errors, list))

    def _inflated(self, body: bytes, encoding: bytes) -> bytes | None:
        """None if it can't be read, and only the default checks wanted to."""
        if encoding == b"identity":
            return body
        if encoding not in (b"gzip", b"deflate"):
            if self._names_content:
                raise _Wrong("the answer's compression can't be read; accept only gzip")
            return None
        stream = zlib.decompressobj(_GZIP_OR_ZLIB)
        try:
            plain = stream.decompress(body, _MOST_INFLATED_BYTES)
        except zlib.error:
            raise _Wrong("the answer's compression is damaged") from None
        if not stream.eof:
            raise _Wrong(f"the compressed answer is cut short, or holds over {_MOST_INFLATED_BYTES:,} bytes")
        return plain


def _parsed(body: bytes) -> Any:
    """Of JSON lines, the last, which is where an error or a cut shows."""
    text = body.decode(errors="replace").strip("\ufeff \t\r\n")
    try:
        answer, end = _decode_json(text)
        return answer if end == len(text) else json.loads(text.rpartition("\n")[2])
    except (ValueError, RecursionError):
        raise _Wrong("the answer is not whole JSON") from None


def _field(answer: Any, path: str) -> Any:
    try:
        return field_at(answer, path.split("."))
    except LookupError:
        raise _Wrong(f'the answer has no "{path}"') from None


def _check_tensors(answer: Any, tensor_bytes: int) -> None:
    try:
        declared = sum(
            (each.get("parameters") or {}).get("binary_data_size", 0) for each in answer["outputs"]
        )
    except (KeyError, TypeError, AttributeError):
        raise _Wrong('the answer has no "outputs" in KServe\'s form') from None
    if declared != tensor_bytes:
        raise _Wrong("the answer's binary tensors are not the size that it declares")
