"""Just enough of Protocol Buffers, and of gRPC's framing, for the few fields of a KServe message."""

from collections.abc import Iterator

MODEL_INFER = "/inference.GRPCInferenceService/ModelInfer"
PREFIX_BYTES = 5
"""Before each gRPC message: whether it is compressed, and its length."""

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}


def framed(message: bytes) -> bytes:
    return b"\0" + len(message).to_bytes(4) + message


def field(number: int, value: bytes) -> bytes:
    """Text, bytes, a message or packed numbers."""
    return varints(number << 3 | _DELIMITED, len(value)) + value


def varints(*numbers: int) -> bytes:
    encoded = bytearray()
    for number in numbers:
        while number > 0x7F:
            encoded.append(number & 0x7F | 0x80)
            number >>= 7
        encoded.append(number)
    return bytes(encoded)


def fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    """The number and value of each field that has a length. Raises ValueError."""
    at = 0
    while at < len(message):
        key, at = _read_varint(message, at)
        number, wire_type = divmod(key, 8)
        if wire_type == _VARINT:
            _, at = _read_varint(message, at)
            continue
        if wire_type == _DELIMITED:
            length, at = _read_varint(message, at)
        elif wire_type in _FIXED_BYTES:
            length = _FIXED_BYTES[wire_type]
        else:
            raise ValueError(f"field {number} has the unknown wire type {wire_type}")
        if at + length > len(message):
            raise ValueError(f"field {number} is cut short")
        if wire_type == _DELIMITED:
            yield number, message[at : at + length]
        at += length


def _read_varint(message: memoryview, start: int) -> tuple[int, int]:
    number = 0
    for place, byte in enumerate(message[start : start + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, start + place + 1
    raise ValueError("a number is cut short")
