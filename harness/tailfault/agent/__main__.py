"""`python -m tailfault.agent`: speaks JSON lines on its standard streams."""

import gc

gc.disable()  # imports make little garbage, and looking for it slows them by a quarter

from tailfault.agent.serve import Agent

gc.freeze()
gc.enable()
Agent().run()
