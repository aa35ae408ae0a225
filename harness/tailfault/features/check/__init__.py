"""`tailfault check`: probes a path for its MTU, delay, loss and outages, and holds them to budgets."""
