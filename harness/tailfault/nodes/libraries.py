"""The third-party libraries that a generator or simulator needs on a node: its own, or a copy of ours."""

import functools
import importlib.machinery
import importlib.metadata
import io
import platform
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.metadata import Distribution, PackagePath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_NEEDED = {
    "tailfault.loadgen.worker": ("h2", "httptools", "locust"),
    "tailfault.loadgen.worker.locustfile": ("h2", "httptools", "locust"),
    "tailfault.sim": ("h2", "httptools", "prometheus-client", "pydantic"),
}
_ONLY_FOR_BUILDING = (".pyc", ".pyi", ".c", ".cpp", ".h", ".pyx", ".pxd", ".pth")
_OLD_MANYLINUX_TAGS = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}


@dataclass(frozen=True)
class Survey:
    """What a node's Python has, and what it can load."""

    versions: Mapping[str, str]
    extensions: str
    """How the names of its compiled modules end, which tells Python's version and the architecture."""
    libc: tuple[str, str]


def requirements(module: str) -> list[Requirement]:
    """An extra's library counts only if it is installed here, since no plan can use it otherwise."""
    needed = {}
    for each in map(Requirement, importlib.metadata.requires("tailfault") or ()):
        if each.name in _NEEDED.get(module, ()) and (not each.marker or _is_installed(each.name)):
            each.marker = None
            needed[each.name] = each
    return [needed[name] for name in sorted(needed)]


def _is_installed(name: str) -> bool:
    return any(importlib.metadata.distributions(name=name))


def lacking(module: str, survey: Survey) -> list[Requirement]:
    return [
        each
        for each in requirements(module)
        if each.name not in survey.versions
        or not each.specifier.contains(survey.versions[each.name], prereleases=True)
    ]


def why_ours_cannot_load(module: str, survey: Survey) -> str | None:
    ours = importlib.machinery.EXTENSION_SUFFIXES[0]
    if survey.extensions != ours:
        return f"they are built for {ours.split('.')[1]}, not {survey.extensions.split('.')[1]}"
    kind, version = survey.libc
    if kind != platform.libc_ver()[0]:
        return "they are built for another C library"
    needed = max(map(_oldest_glibc, _distributions(module)), default=())
    if kind == "glibc" and _numbers(version) < needed:
        return f"they need glibc {'.'.join(map(str, needed))}, not {version}"
    return None


@functools.cache
def library_bundle(module: str) -> bytes:
    buffer = io.BytesIO()
    files = {file.as_posix(): file for each in _distributions(module) for file in each.files or ()}
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, file in files.items():
            if _is_needed_to_run(file):
                archive.writestr(name, file.read_binary())
    return buffer.getvalue()


def _is_needed_to_run(file: PackagePath) -> bool:
    return file.suffix not in _ONLY_FOR_BUILDING and not {"..", "tests"} & set(file.parts)


@functools.cache
def _distributions(module: str) -> tuple[Distribution, ...]:
    """The module's requirements as installed here, and theirs in turn."""
    found: dict[str, Distribution] = {}
    visited: set[tuple[str, str]] = set()
    waiting = requirements(module)
    while waiting:
        requirement = waiting.pop()
        name = canonicalize_name(requirement.name)
        found[name] = importlib.metadata.distribution(name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in visited:
                visited.add((name, extra))
                theirs = map(Requirement, found[name].requires or ())
                waiting += [
                    each for each in theirs if not each.marker or each.marker.evaluate({"extra": extra})
                ]
    return tuple(found.values())


def _oldest_glibc(distribution: Distribution) -> tuple[int, ...]:
    """A wheel's tags say. What was compiled here may need all that this machine has."""
    platforms = re.findall(r"^Tag: .*-(.*)$", distribution.read_text("WHEEL") or "", re.MULTILINE)
    if "any" in platforms:
        return ()
    tags = " ".join(platforms)
    floors = [_numbers(version) for version in re.findall(r"manylinux_(\d+_\d+)", tags)]
    floors += [floor for tag, floor in _OLD_MANYLINUX_TAGS.items() if f"{tag}_" in tags]
    return min(floors, default=_numbers(platform.libc_ver()[1]))


def _numbers(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)))
