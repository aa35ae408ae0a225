"""Reads server-sent events in every form that the HTML standard allows, from bytes split anywhere."""

import codecs

MAX_EVENT_BYTES = 16_000_000

Event = tuple[bytes, bytes]
"""Its type, which is empty unless the server names one, and its data."""


class EventTooLarge(Exception):
    pass


class EventReader:
    """Works on bytes, so a character split between two reads is whole again before anything decodes it."""

    __slots__ = ("_after_return", "_data", "_first_line", "_partial", "_size", "_type")

    def __init__(self) -> None:
        self._partial = bytearray()
        self._after_return = False
        self._first_line = True
        self._type = b""
        self._data: list[bytes] = []
        self._size = 0

    @property
    def between_events(self) -> bool:
        """Whether the same bytes would give the same events now as at any other such point."""
        return not (self._partial or self._data or self._type or self._after_return or self._first_line)

    @property
    def is_in_error(self) -> bool:
        """Whether an error event has begun and not ended."""
        return self._type == b"error"

    def feed(self, received: bytes) -> list[Event]:
        """The events that these bytes complete. One that the stream never completes is never given."""
        if self._after_return or b"\r" in received:
            received = self._with_line_feeds(received)
        lines = received.split(b"\n")
        unfinished = lines.pop()
        if lines and self._partial:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += unfinished
        if self._first_line and lines:
            lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            self._first_line = False

        events = []
        for line in lines:
            if line:
                self._take_field(line)
                continue
            # The standard drops an event with no data, but an error is one even with nothing to say.
            if self._data or self.is_in_error:
                events.append((self._type, b"\n".join(self._data)))
                self._data.clear()
            self._type = b""
            self._size = 0
        if self._size + len(self._partial) > MAX_EVENT_BYTES:
            raise EventTooLarge
        return events

    def _with_line_feeds(self, received: bytes) -> bytes:
        """A carriage return ends its line at once: waiting to see a line feed would stamp the event late."""
        if not received:
            return received
        rest = received.removeprefix(b"\n") if self._after_return else received
        self._after_return = received.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _take_field(self, line: bytes) -> None:
        name, _, value = line.partition(b":")
        if name == b"event":
            self._type = value.removeprefix(b" ")
        # The `error` field is not in the standard, but some llama.cpp releases report failures in it.
        elif name == b"data" or name == b"error":
            if name == b"error":
                self._type = name
            self._data.append(value.removeprefix(b" "))
            self._size += len(line)
            if self._size > MAX_EVENT_BYTES:
                raise EventTooLarge
