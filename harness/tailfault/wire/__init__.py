"""How our processes talk: typed messages, one JSON line each, on their standard streams.

This package only carries them. What a process can be told is declared beside that process, as in
`agent/messages.py`. All but `child.py` goes to nodes with the agent: the standard library only, Python 3.9+.
"""
