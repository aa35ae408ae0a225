"""Starts a locustfile's worker. Locust comes first, because it must patch `ssl` before that is imported."""

import locust  # noqa: F401

from tailfault.loadgen.worker.locustfile.session import main

main()
