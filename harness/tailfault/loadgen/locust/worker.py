"""Starts a worker. Locust comes first, because it must patch `ssl` before anything else imports that."""

# ruff: noqa: E402

import gc

gc.disable()  # imports make little garbage, and looking for it slows them by a quarter

import locust  # noqa: F401

from tailfault.loadgen.locust.users import ScheduledUsers
from tailfault.loadgen.worker.scheduled import serve

gc.freeze()
gc.enable()

if __name__ == "__main__":
    serve(ScheduledUsers)
