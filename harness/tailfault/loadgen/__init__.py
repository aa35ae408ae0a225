"""The load generator. It runs in processes of its own, because importing Locust patches a whole process.

`client` is the controller's side. `locust` has the processes' entry points and all that touches Locust.
It drives `worker`, which sends on schedule and has `protocols` judge the answers.
The modules beside them are what both sides share.
"""
