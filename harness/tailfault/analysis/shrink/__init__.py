"""Which few of an incident's episodes breach its SLOs: judging one trial, and choosing the next."""
