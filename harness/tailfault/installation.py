"""What this installation has: its optional parts, and the presets and templates that ship with it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from tailfault.errors import BadInput

Extra = Literal["grpc", "tokenizer", "video"]
"""As pyproject.toml names them."""

ShippedFolder = Literal["workloads", "faults", "mitigations", "labs", "reports"]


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


def shipped_folder(section: ShippedFolder) -> Path:
    package = Path(__file__).resolve().parent
    in_wheel = package / "_shipped" / section
    return in_wheel if in_wheel.is_dir() else package.parents[1] / section


def shipped_presets(section: ShippedFolder) -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder(section).glob("*.yaml"))}
