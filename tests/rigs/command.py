"""Runs `tailfault` as a user does, and finds every process that it starts."""

import json
import os
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pandas as pd

# Becomes an ordinary user without any capability, while keeping access to the checkout.
_DROP_ROOT = """
import ctypes, os, pathlib, sys
user, group = os.geteuid(), os.getegid()
assert ctypes.CDLL(None).unshare(0x10000000) == 0
for name, text in ("setgroups", "deny"), ("uid_map", f"1000 {user} 1"), ("gid_map", f"1000 {group} 1"):
    pathlib.Path("/proc/self", name).write_text(text)
pathlib.Path("/proc/sys/user/max_user_namespaces").write_text(sys.argv[1])
os.execvp(sys.argv[2], sys.argv[2:])
"""
UNPRIVILEGED = (sys.executable, "-c", _DROP_ROOT, "100")
WITHOUT_USER_NAMESPACES = (sys.executable, "-c", _DROP_ROOT, "0")


def wait_until(condition, within_s, what):
    deadline = time.monotonic() + within_s
    while not (found := condition()):
        assert time.monotonic() < deadline, f"not within {within_s} s: {what}"
        time.sleep(0.05)
    return found


class Tailfault:
    def __init__(self, folder):
        self.folder = folder
        self.out = folder / "out"
        self.prefix = ()
        self.program = (sys.executable, "-m", "tailfault")
        self._mark = uuid.uuid4().hex
        self._started = []

    def write(self, scenario, name="scenario.yaml"):
        (self.folder / name).write_text(
            scenario if isinstance(scenario, str) else json.dumps(scenario, indent=1)
        )
        return name

    def start(self, *arguments):
        process = subprocess.Popen(
            [*self.prefix, *self.program, *map(str, arguments)],
            cwd=self.folder,
            env={**os.environ, "STARTED_BY_TEST": self._mark},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        self._started.append(process)
        return process

    def finish(self, process):
        self.output = process.communicate(timeout=280)[0]
        print(self.output)
        assert "Traceback" not in self.output
        return process.returncode

    def __call__(self, *arguments):
        return self.finish(self.start(*arguments))

    def run(self, scenario, *arguments):
        return self("run", self.write(scenario), "--out", self.out, "--seed", 7, *arguments)

    def start_run(self, scenario, until_s):
        """Returns once the load has run this long."""
        process = self.start("run", self.write(scenario), "--out", self.out, "--seed", 7)
        wait_until(lambda: (self.out / "run.json").exists() or process.poll() is not None, 60, "a start")
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.3 + until_s)
        return process

    def processes(self, containing=""):
        """The ids of the live processes that descend from this object's commands."""
        found = []
        for folder in Path("/proc").glob("[0-9]*"):
            try:
                is_ours = self._mark.encode() in (folder / "environ").read_bytes()
                if is_ours and containing.encode() in (folder / "cmdline").read_bytes():
                    found.append(int(folder.name))
            except OSError:
                continue
        return found

    def close(self):
        for process in self._started:
            process.kill()
            process.wait()

    @property
    def summary(self):
        return json.loads((self.out / "summary.json").read_text())

    @property
    def requests(self):
        return pd.read_parquet(self.out / "requests.parquet")

    def row(self, workload, fault):
        (row,) = [
            row for row in self.summary["attribution"] if (row["workload"], row["fault"]) == (workload, fault)
        ]
        return row
