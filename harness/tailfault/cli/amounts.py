"""The value of an option that has a unit, such as `--timeout 1s`."""

from tailfault import units
from tailfault.errors import BadInput


def amount(dimension: units.Dimension, written: str, option: str, most: float = 1e6) -> float:
    """In the dimension's base unit, and above zero. Raises BadInput."""
    try:
        value = dimension.parse(written)
    except ValueError as error:
        raise BadInput(f"{option}: {error}") from error
    if not 0 < value <= most:
        raise BadInput(f'{option}: "{written}" must be above zero and at most {dimension.format(most)}')
    return value


def optional_amount(
    dimension: units.Dimension, written: str | None, option: str, most: float = 1e6
) -> float | None:
    return None if written is None else amount(dimension, written, option, most)
