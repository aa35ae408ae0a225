"""Starts a worker. Locust comes first, because it must patch `ssl` before anything else imports that."""

import locust  # noqa: F401

from tailfault.loadgen.worker.session import main

main()
