"""A small disk that a test may fill: a tmpfs in a mount namespace of its own, which ends with the test."""

import contextlib
import itertools
import subprocess
from pathlib import Path

from tests.rigs.networks import missing_rig


class Disk:
    def __init__(self, root):
        self.root = root

    def fill(self):
        with (self.root / "filler").open("ab", buffering=0) as filler, contextlib.suppress(OSError):
            while True:
                filler.write(bytes(65536))

    def use_up_inodes(self):
        """Open files can still grow, and no new one can be made."""
        with contextlib.suppress(OSError):
            for number in itertools.count():
                (self.root / f"empty-{number}").touch()


@contextlib.contextmanager
def small_disk(mount_point, prefix=()):
    """Commands that run behind `prefix` can reach it too."""
    mount_point.mkdir()
    script = 'mount -t tmpfs -o size=8m,nr_inodes=100 tmpfs "$0" && echo $$ && exec cat'
    command = [*prefix, "unshare", "--map-root-user", "--mount", "sh", "-c", script, mount_point]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        if not (pid := holder.stdout.readline().strip()):
            missing_rig("a tmpfs cannot be mounted in a user namespace here")
        yield Disk(Path(f"/proc/{pid}/root{mount_point}"))
