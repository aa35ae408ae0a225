"""A buffer's depth, which people give either as the time that it holds or as a size."""

from typing import Annotated, Any, NamedTuple

from pydantic import PlainSerializer, PlainValidator

from tailfault import units

_TIMES_S = (0.001, 1.0)
_SIZES_BYTES = (6_000, 100e6)


class Depth(NamedTuple):
    """One of the two is 0."""

    time_s: float = 0.0
    size_bytes: int = 0

    def __str__(self) -> str:
        return units.DURATION.format(self.time_s) if self.time_s else units.SIZE.format(self.size_bytes)


def _read(written: Any) -> Depth:
    written = str(written) if isinstance(written, Depth) else written
    for dimension, (least, most) in ((units.DURATION, _TIMES_S), (units.SIZE, _SIZES_BYTES)):
        try:
            value = dimension.parse(written)
        except ValueError:
            continue
        if not least <= value <= most:
            raise ValueError(f'"{written}" is outside {dimension.format(least)} to {dimension.format(most)}')
        return Depth(time_s=value) if dimension is units.DURATION else Depth(size_bytes=round(value))
    raise ValueError(f'"{written}" is neither a time nor a size; write one such as 10ms or 128kB')


Buffer = Annotated[
    Depth, PlainValidator(_read, json_schema_input_type=str), PlainSerializer(str, return_type=str)
]
