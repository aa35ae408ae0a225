"""The process inside a node that alone touches its network. Standard library and pyroute2, Python 3.9+."""
