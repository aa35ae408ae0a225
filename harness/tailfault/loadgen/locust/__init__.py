"""The only part of the generator that imports Locust, with the processes that run under it.

Those are `worker`, `locustfile` and `master`. What Locust does not promise is used only in `internals`.
"""
