"""Our code as a zip file that a node's Python imports from, built from the files as they are installed."""

import functools
import importlib.util
import io
import marshal
import zipfile
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
_NOT_FOR_NODES = ("_shipped", "analysis", "cli", "experiments", "features", "reports", "scenario")
_NEVER_STALE = (1).to_bytes(4, "little") + bytes(8)
"""The rest of a .pyc header that says: hash-based, and not to be checked against a source."""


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
    code = SourceFileLoader(name, str(path)).get_code(name)
    return importlib.util.MAGIC_NUMBER + _NEVER_STALE + marshal.dumps(code)
