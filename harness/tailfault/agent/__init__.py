"""The process inside a node that alone touches its network. The standard library only, Python 3.9+."""
