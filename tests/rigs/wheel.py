"""tailfault as a stranger gets it: a wheel built from the sdist, in a new environment with no extras.

The libraries that the wheel's own metadata asks for are linked in from the tests' environment, and no others.
So it needs no network, and nothing is downloaded or compiled twice.
"""

import importlib.metadata
import subprocess
import sys
import sysconfig
import tarfile
import venv
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).resolve().parents[2]


@dataclass(frozen=True)
class InstalledWheel:
    file: Path
    program: tuple[str, ...]


def install_wheel(folder):
    with tarfile.open(_build("sdist", CHECKOUT, folder)) as sdist:
        sdist.extraction_filter = getattr(tarfile, "data_filter", None)
        sdist.extractall(folder / "source")
    wheel = _build("wheel", next((folder / "source").iterdir()), folder)

    home = folder / "environment"
    venv.create(home, symlinks=True)
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python"]
    subprocess.run([*pip, "install", "--quiet", "--no-index", "--no-deps", wheel], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": home}))
    (installed,) = importlib.metadata.distributions(name="tailfault", path=[str(packages)])
    for entry in {entry for library in _required_by(installed) for entry in _top_level(library)}:
        (packages / entry.name).symlink_to(entry)
    return InstalledWheel(wheel, ("env", "-u", "PYTHONPATH", str(home / "bin/tailfault")))


def _build(target, source, folder):
    command = [sys.executable, "-m", "hatchling", "build", "--target", target, "--directory", folder / target]
    subprocess.run(command, cwd=source, check=True)
    return next((folder / target).iterdir())


def _required_by(distribution):
    found = {}
    waiting = [(distribution, "")]
    while waiting:
        distribution, extra = waiting.pop()
        for requirement in map(Requirement, distribution.requires or ()):
            if requirement.marker and not requirement.marker.evaluate({"extra": extra}):
                continue
            for its_extra in ("", *requirement.extras):
                if (key := (canonicalize_name(requirement.name), its_extra)) not in found:
                    found[key] = importlib.metadata.distribution(requirement.name)
                    waiting.append((found[key], its_extra))
    return found.values()


def _top_level(distribution):
    names = {
        line.partition(",")[0].partition("/")[0] for line in distribution.read_text("RECORD").splitlines()
    }
    return [Path(distribution.locate_file(name)) for name in names - {"..", "__pycache__"}]
