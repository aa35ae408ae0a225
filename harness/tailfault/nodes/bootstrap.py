"""The first of our code to run on a remote node: it takes delivery of the rest, and becomes that program.

It is typed into a bare interpreter's prompt, so it imports nothing of ours and must run on Python 3.9.
It says who it is, then obeys orders, one JSON line each, until one replaces the process.
"""

from __future__ import annotations

import contextlib
import json
import os
import sys
from importlib.util import MAGIC_NUMBER
from typing import Any

MARK = "@tailfault "
"""Sets our lines apart from whatever a login script prints."""
AT_THE_PROMPT = ("-I", "-i", "-q")
"""Makes Python run one line from its input and leave the rest. No word needs quoting, as `-c` would."""

_KEPT_ACROSS_SUDO = ("SSH_CONNECTION", "TAILFAULT_JOURNALS")


class Bootstrap:
    def __init__(self) -> None:
        self._path: list[str] = []

    def sudo(self) -> None:
        _say({})
        try:
            os.execvp("sudo", ["sudo", "-n", sys.executable, *AT_THE_PROMPT])
        except FileNotFoundError:
            raise OSError("it is not installed") from None

    def survey(self, distributions: list[str]) -> dict[str, Any]:
        import importlib.machinery
        import importlib.metadata
        import platform

        versions = {}
        for name in distributions:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                versions[name] = importlib.metadata.version(name)
        extensions = importlib.machinery.EXTENSION_SUFFIXES[0]
        return {"versions": versions, "extensions": extensions, "libc": platform.libc_ver()}

    def hold(self, size: int) -> dict[str, Any]:
        """Keeps a zip file in memory, under a path that our child processes can open too."""
        descriptor = _receive_file(size)
        os.set_inheritable(descriptor, True)
        path = f"{os.path.realpath('/proc/self')}/fd/{descriptor}"
        os.close(os.open(path, os.O_RDONLY))
        self._path.append(path)
        return {}

    def unpack(self, size: int) -> dict[str, Any]:
        """Compiled extensions load only from real files."""
        import zipfile

        with os.fdopen(_receive_file(size), "rb") as file, zipfile.ZipFile(file) as archive:
            folder = _folder_for_our_lifetime()
            archive.extractall(folder)
        self._path.append(folder)
        return {}

    def run(self, module: str, options: list[str], environment: dict[str, str]) -> None:
        call = f"runpy.run_module({module!r}, None, '__main__', alter_sys=True)"
        launch = f"import runpy, sys; sys.path[:0] = {self._path}; {call}"
        os.write(2, f"\n{MARK}\n".encode())
        _say({})
        os.execve(sys.executable, [sys.executable, *options, "-c", launch], {**os.environ, **environment})


def main() -> None:
    bootstrap = Bootstrap()
    _say(
        {
            "version": sys.version_info[:3],
            "magic": MAGIC_NUMBER.hex(),
            "executable": sys.executable,
            "is_root": os.geteuid() == 0,
            "environment": {name: os.environ[name] for name in _KEPT_ACROSS_SUDO if name in os.environ},
        }
    )
    try:
        while line := sys.stdin.buffer.readline():
            order = json.loads(line)
            _say(getattr(bootstrap, order.pop("order"))(**order))
    except Exception as error:  # back at the prompt, the rest of the input would be run as Python
        _say({"error": str(error)})
    finally:
        os._exit(1)


def _say(answer: dict[str, Any]) -> None:
    os.write(1, f"\n{MARK}{json.dumps(answer)}\n".encode())


def _receive_file(size: int) -> int:
    descriptor = os.memfd_create("tailfault")
    with os.fdopen(descriptor, "wb", closefd=False) as file:
        while size:
            piece = sys.stdin.buffer.read(min(size, 1 << 20))
            if not piece:
                raise EOFError("the upload was cut short")
            size -= file.write(piece)
    return descriptor


def _folder_for_our_lifetime() -> str:
    """A second process removes it when this one ends, even if by SIGKILL."""
    import shutil
    import signal
    import tempfile

    places = [tempfile.gettempdir(), "/var/tmp", "/dev/shm"]
    writable = [place for place in places if os.access(place, os.W_OK)]
    usable = [place for place in writable if not os.statvfs(place).f_flag & os.ST_NOEXEC]
    if not usable:
        raise OSError(f"none of {', '.join(places)} is writable and allows programs; set TMPDIR there")
    folder = tempfile.mkdtemp(prefix="tailfault-", dir=usable[0])
    watched, held = os.pipe()
    if os.fork() == 0:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for descriptor in (0, 1, held):
            os.close(descriptor)
        os.read(watched, 1)
        shutil.rmtree(folder, ignore_errors=True)
        os._exit(0)
    os.set_inheritable(held, True)
    return folder


if __name__ == "__main__":
    main()
