"""The worker process: the only code that may import Locust or gevent. It never reads the user's files."""
