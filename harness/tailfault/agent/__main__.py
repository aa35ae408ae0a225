"""`python -m tailfault.agent`: takes the orders of `messages.py` on its standard input."""

import gc

gc.disable()  # imports make little garbage, and looking for it slows them by a quarter

from tailfault.agent.serve import Agent

gc.freeze()
gc.enable()
Agent().run()
