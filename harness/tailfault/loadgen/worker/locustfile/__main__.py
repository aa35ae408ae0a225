"""Starts a locustfile's worker. Locust comes first, because it must patch `ssl` before that is imported."""

import gc

gc.disable()  # imports make little garbage, and looking for it slows them by a quarter

import locust  # noqa: F401

from tailfault.loadgen.worker.locustfile.session import main

gc.freeze()
gc.enable()
main()
