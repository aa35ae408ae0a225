"""Images made from this machine's own files, so that the tests need no registry."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

_SKIPPED = {"test", "tests", "site-packages", "idlelib", "tkinter", "ensurepip", "lib2to3"}

_LIST_DEPENDENCIES = """
import importlib, pkgutil, sys, sysconfig
for name in ("loadgen.locust", "loadgen.worker", "sim"):
    package = importlib.import_module(f"tailfault.{name}")
    for module in pkgutil.walk_packages(package.__path__, package.__name__ + "."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
installed = sysconfig.get_path("platlib") + "/"
files = [getattr(module, "__file__", None) or "" for module in list(sys.modules.values())]
print(*{file.removeprefix(installed).split("/")[0] for file in files if file.startswith(installed)})
"""


def write_busybox(stream):
    """A shell, `ip` and `httpd`, and no Python."""
    busybox = shutil.which("busybox")
    with tarfile.open(fileobj=stream, mode="w|", dereference=True) as archive:
        archive.add(busybox, "bin/busybox")
        for applet in ("sh", "ip", "sleep", "httpd", "echo", "true", "false", "test", "touch", "sysctl"):
            _link(archive, f"bin/{applet}", "busybox")


def write_python(stream):
    """This Python and what the worker and the simulated server import, but none of tailfault itself."""
    interpreter, library = Path(sys.executable).resolve(), Path(sysconfig.get_path("stdlib"))
    installed = Path(sysconfig.get_path("platlib"))
    names = subprocess.check_output([sys.executable, "-c", _LIST_DEPENDENCIES], text=True).split()
    packages = [installed / name for name in names]
    packages += installed.glob("pyzmq.libs")
    packages += [record for name in names for record in installed.glob(f"{name}-*.dist-info")]
    extensions = sorted(library.glob("lib-dynload/*.so"))
    extensions += [file for package in packages for file in package.rglob("*.so")]
    with tarfile.open(fileobj=stream, mode="w|", dereference=True) as archive:
        for file in {interpreter, *_shared_libraries(interpreter, *extensions)}:
            archive.add(file)
        archive.add(library, filter=lambda entry: _needed(entry, len(library.parts) - 1))
        for package in packages:
            place = library / "site-packages" / package.name
            archive.add(package, place, filter=lambda entry: _needed(entry, len(library.parts)))
        _link(archive, "usr/local/bin/python3", str(interpreter))
        scratch = tarfile.TarInfo("tmp")
        scratch.type, scratch.mode = tarfile.DIRTYPE, 0o1777
        archive.addfile(scratch)


def _needed(entry, depth):
    parts = Path(entry.name).parts[depth:]
    is_variant = re.search(r"\.opt-\d\.pyc$|\.(a|c|html)$", entry.name)
    return None if is_variant or _SKIPPED.intersection(parts) else entry


def _shared_libraries(*programs):
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    return {Path(path) for path in re.findall(r"(/\S+) \(0x", listing) if "site-packages" not in path}


def _link(archive, name, target):
    entry = tarfile.TarInfo(name)
    entry.type, entry.linkname = tarfile.SYMTYPE, target
    archive.addfile(entry)
