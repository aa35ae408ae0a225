"""What is sent to a node that has nothing of ours: zip files that its Python imports from.

Our code is bundled from the files as they are installed. A generator or a simulator also needs third-party
libraries: the node's own if they will do, and else a copy of ours.
"""

import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import io
import marshal
import platform
import re
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.metadata import Distribution, PackagePath
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

_PACKAGE = Path(__file__).parents[1]
_NOT_FOR_NODES = ("_shipped", "analysis", "cli", "experiments", "features", "reports", "scenario")
_NEVER_STALE = (1).to_bytes(4, "little") + bytes(8)
"""The rest of a .pyc header that says: hash-based, and not to be checked against a source."""

_NEEDED = {
    "tailfault.loadgen.locust.worker": ("h2", "httptools", "locust"),
    "tailfault.loadgen.locust.locustfile": ("h2", "httptools", "locust"),
    "tailfault.sim": ("h2", "httptools", "prometheus-client", "pydantic"),
}
_ONLY_FOR_BUILDING = (".pyc", ".pyi", ".c", ".cpp", ".h", ".pyx", ".pxd", ".pth")
_OLD_MANYLINUX_TAGS = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}


@functools.cache
def agent_bundle(compiled: bool) -> bytes:
    """`compiled` is for a node whose bytecode is the same as ours."""
    modules = dict(_modules(_PACKAGE / "agent", "tailfault/agent"))
    modules.update(_modules(_PACKAGE / "wire", "tailfault/wire"))
    del modules["tailfault/wire/child.py"]
    return _zip({"tailfault/__init__.py": _PACKAGE / "__init__.py", **modules}, compiled)


@functools.cache
def program_bundle(compiled: bool) -> bytes:
    """Our other programs, such as the generator, without the libraries that they need."""
    return _zip(dict(_modules(_PACKAGE, "tailfault", without=_NOT_FOR_NODES)), compiled)


def _modules(folder: Path, package: str, without: tuple[str, ...] = ()) -> Iterator[tuple[str, Path]]:
    left_out = tuple(f"{name}/" for name in without)
    for path in sorted(folder.rglob("*.py")):
        name = path.relative_to(folder).as_posix()
        if not name.startswith(left_out):
            yield f"{package}/{name}", path


def _zip(modules: dict[str, Path], compiled: bool) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, path in modules.items():
            if compiled:
                archive.writestr(f"{name}c", _bytecode(name, path))
            else:
                archive.writestr(name, path.read_bytes())
    return buffer.getvalue()


def _bytecode(name: str, path: Path) -> bytes:
    code = importlib.machinery.SourceFileLoader(name, str(path)).get_code(name)
    return importlib.util.MAGIC_NUMBER + _NEVER_STALE + marshal.dumps(code)


@dataclass(frozen=True)
class PythonSurvey:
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


def lacking(module: str, survey: PythonSurvey) -> list[Requirement]:
    return [
        each
        for each in requirements(module)
        if each.name not in survey.versions
        or not each.specifier.contains(survey.versions[each.name], prereleases=True)
    ]


def why_ours_cannot_load(module: str, survey: PythonSurvey) -> str | None:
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
