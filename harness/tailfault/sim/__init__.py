"""A simulated inference server on real sockets, for labs that have no real one."""
