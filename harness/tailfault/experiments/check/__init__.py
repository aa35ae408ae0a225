"""`tailfault check`: probes a path, and plays the load and the switch that it is probed under."""
