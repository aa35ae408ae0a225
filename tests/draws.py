"""How many examples a property test draws."""

from hypothesis import settings

USUAL = 60


def draws(count):
    """That many in `make test`, and a quarter of them in `make quick`."""
    return max(2, count * settings().max_examples // USUAL)
