"""Starts a locustfile's worker. Locust comes first, because it must patch `ssl` before that is imported."""

import gc
import os

gc.disable()  # imports make little garbage, and looking for it slows them by a quarter
os.environ.pop("LOCUST_SKIP_MONKEY_PATCH", None)  # only patched sockets are checked and redirected

import locust  # noqa: F401

from tailfault.loadgen.locust.locustfile.session import main

gc.freeze()
gc.enable()
main()
