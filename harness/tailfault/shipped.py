"""Finds the presets and templates that ship with tailfault, in a wheel or in a checkout."""

from pathlib import Path
from typing import Literal

Shelf = Literal["workloads", "faults", "mitigations", "labs", "reports"]


def shipped_folder(shelf: Shelf) -> Path:
    package = Path(__file__).resolve().parent
    in_wheel = package / "_shipped" / shelf
    return in_wheel if in_wheel.is_dir() else package.parents[1] / shelf


def shipped_presets(shelf: Shelf) -> dict[str, Path]:
    return {path.stem: path for path in sorted(shipped_folder(shelf).glob("*.yaml"))}
