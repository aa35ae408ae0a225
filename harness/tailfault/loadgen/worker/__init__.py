"""The worker process: the only code that may import Locust or gevent."""
