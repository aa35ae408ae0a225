"""Open-loop load. Locust runs in worker processes, because importing it patches the whole process."""
