"""Starts a worker. Locust comes first, because it must patch `ssl` before anything else imports that."""

import gc

gc.disable()  # imports make little garbage, and looking for it slows them by a quarter

import locust  # noqa: F401

from tailfault.loadgen.worker.session import main

gc.freeze()
gc.enable()
main()
