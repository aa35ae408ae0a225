"""The five ways to put one frame in a request."""

import base64
import hashlib
import json
from dataclasses import dataclass
from typing import Literal

from tailfault.protobuf import field, framed, varints
from tailfault.workloads.script import with_body

Protocol = Literal["json", "binary", "grpc", "raw", "multipart"]


@dataclass(frozen=True)
class FrameRequests:
    protocol: Protocol
    head: bytes
    model: str
    model_version: str | None
    input_name: str
    datatype: str
    shape: tuple[int, ...]

    def carrying(self, frame: bytes) -> bytes:
        """`frame` is an image file's bytes, or a tensor as `frames.Tensor` writes it."""
        write = {
            "json": self._json,
            "binary": self._binary,
            "grpc": self._grpc,
            "raw": self._raw,
            "multipart": self._multipart,
        }
        return write[self.protocol](frame)

    def _json(self, frame: bytes) -> bytes:
        data = b'["%b"]' % base64.b64encode(frame) if self.datatype == "BYTES" else frame
        return self._request("application/json", b"{%b}" % self._inputs(b'"data":' + data))

    def _binary(self, frame: bytes) -> bytes:
        data = len(frame).to_bytes(4, "little") + frame if self.datatype == "BYTES" else frame
        size = b'"parameters":{"binary_data_size":%d}' % len(data)
        header = b'{%b,"parameters":{"binary_data_output":true}}' % self._inputs(size)
        extra = b"Inference-Header-Content-Length: %d\r\n" % len(header)
        return self._request("application/octet-stream", header + data, extra)

    def _grpc(self, frame: bytes) -> bytes:
        """A ModelInferRequest behind an HTTP/1.1 head, which the worker turns into HTTP/2's headers."""
        model = field(1, self.model.encode())
        if self.model_version:
            model += field(2, self.model_version.encode())
        name, datatype = field(1, self.input_name.encode()), field(2, self.datatype.encode())
        tensor = name + datatype + field(3, varints(*self.shape))
        if self.datatype == "BYTES":
            bytes_contents = field(8, frame)
            inputs = field(5, tensor + field(5, bytes_contents))
        else:
            raw_input_contents = field(7, frame)
            inputs = field(5, tensor) + raw_input_contents
        return self._request("application/grpc", framed(model + inputs))

    def _raw(self, frame: bytes) -> bytes:
        return self._request(f"image/{_format_of(frame)}", frame)

    def _multipart(self, frame: bytes) -> bytes:
        boundary = hashlib.sha256(frame).hexdigest()[:32]  # no frame holds its own hash
        name = self.input_name.replace('"', "%22").replace("\r", "%0D").replace("\n", "%0A")
        opening = (
            f"--{boundary}\r\n"
            f'Content-Disposition: form-data; name="{name}"; filename="frame.{_format_of(frame)}"\r\n'
            f"Content-Type: image/{_format_of(frame)}\r\n\r\n"
        )
        body = opening.encode() + frame + f"\r\n--{boundary}--\r\n".encode()
        return self._request(f"multipart/form-data; boundary={boundary}", body)

    def _inputs(self, last_member: bytes) -> bytes:
        tensor = {"name": self.input_name, "shape": self.shape, "datatype": self.datatype}
        members = json.dumps(tensor, separators=(",", ":"))[1:-1].encode()
        return b'"inputs":[{%b,%b}]' % (members, last_member)

    def _request(self, content_type: str, body: bytes, extra: bytes = b"") -> bytes:
        if b"\r\ncontent-type:" not in self.head.lower():  # the user's own header wins
            extra = f"Content-Type: {content_type}\r\n".encode() + extra
        return with_body(self.head + extra, body)


def _format_of(image: bytes) -> str:
    return "png" if image.startswith(b"\x89PNG") else "jpeg"
