"""The optional parts of an installation, and what a user is told when a scenario needs one that is absent."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from tailfault.errors import BadInput

Extra = Literal["grpc", "tokenizer", "video"]
"""As pyproject.toml names them."""


@contextmanager
def needing(extra: Extra, purpose: str) -> Iterator[None]:
    """Goes around the import of an extra's library, while planning. `purpose` begins the complaint."""
    try:
        yield
    except ImportError as error:
        # tailfault is not on PyPI, where its name could be a stranger's package.
        raise BadInput(
            f"{purpose} needs the {extra} extra, which is missing or too old ({error});"
            f' in a clone of tailfault, run pip install ".[{extra}]"'
        ) from None
