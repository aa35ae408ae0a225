"""`python -m tailfault.agent`: speaks JSON lines on its standard streams."""

from tailfault.agent.serve import Agent

Agent().run()
