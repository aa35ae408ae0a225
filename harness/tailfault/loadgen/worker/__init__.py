"""The machinery that sends requests, on gevent's loop. It knows nothing of Locust.

A `session` obeys the controller. In a `scheduled` run, each workload's `sender` has a caller turn every due
request into an `exchange`, which a `pool` carries to the server. Its outcome goes into `records`.
"""
