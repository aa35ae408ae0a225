"""Our code as a zip file that a node's Python imports from, built from the files as they are installed."""

import ast
import functools
import importlib.util
import io
import marshal
import zipfile
from collections.abc import Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path

from tailfault.errors import EnvironmentFailure

_PACKAGE = Path(__file__).parents[1]
_NOT_FOR_NODES = ("_shipped", "analysis", "cli", "experiments", "reports", "scenario")
_NOT_FOR_THE_AGENT = (
    *("bsd", "cli", "decoder", "dhcp", "ethtool", "fixtures", "inotify", "ipdb", "ndb", "nftables", "plan9"),
    *("netlink/devlink", "netlink/diag", "netlink/generic", "netlink/nfnetlink", "netlink/nl80211"),
)
_NEVER_STALE = (1).to_bytes(4, "little") + bytes(8)
"""The rest of a .pyc header that says: hash-based, and not to be checked against a source."""

_IMPORT_ON_DEMAND = """
import importlib

def __getattr__(name):
    if name not in HOMES:
        raise AttributeError(name)
    return getattr(importlib.import_module(HOMES[name]), name)
"""


@functools.cache
def agent_bundle(compiled: bool) -> bytes:
    """The agent and pyroute2. `compiled` is for a node whose bytecode is the same as ours."""
    pyroute2 = _find_pyroute2()
    modules = {
        "tailfault/__init__.py": _PACKAGE / "__init__.py",
        **dict(_modules(_PACKAGE / "agent", "tailfault/agent")),
        **dict(_modules(pyroute2, "pyroute2", without=_NOT_FOR_THE_AGENT)),
    }
    front = modules.pop("pyroute2/__init__.py")
    return _zip(modules, compiled, {"pyroute2/__init__.py": _on_demand(front)})


@functools.cache
def program_bundle(compiled: bool) -> bytes:
    """Our other programs, such as the generator, without the libraries that they need."""
    return _zip(dict(_modules(_PACKAGE, "tailfault", without=_NOT_FOR_NODES)), compiled, {})


def _find_pyroute2() -> Path:
    found = importlib.util.find_spec("pyroute2")
    if found is None or found.origin is None:
        raise EnvironmentFailure("the agent is sent to nodes along with pyroute2; pip install pyroute2 here")
    return Path(found.origin).parent


def _modules(folder: Path, package: str, without: tuple[str, ...] = ()) -> Iterator[tuple[str, Path]]:
    left_out = tuple(f"{name}/" for name in without)
    for path in sorted(folder.rglob("*.py")):
        name = path.relative_to(folder).as_posix()
        if not name.startswith(left_out):
            yield f"{package}/{name}", path


def _on_demand(front: Path) -> str:
    """pyroute2's `__init__` imports the whole library. This one offers the same names when they are used."""
    imports = [line for line in ast.parse(front.read_bytes()).body if isinstance(line, ast.ImportFrom)]
    homes = {each.name: line.module for line in imports for each in line.names}
    return f"HOMES = {homes!r}\n{_IMPORT_ON_DEMAND}"


def _zip(modules: dict[str, Path], compiled: bool, written: dict[str, str]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, path in modules.items():
            if compiled:
                archive.writestr(f"{name}c", _bytecode(name, path))
            else:
                archive.writestr(name, path.read_bytes())
        for name, source in written.items():
            archive.writestr(name, source)
    return buffer.getvalue()


def _bytecode(name: str, path: Path) -> bytes:
    code = SourceFileLoader(name, str(path)).get_code(name)
    return importlib.util.MAGIC_NUMBER + _NEVER_STALE + marshal.dumps(code)
