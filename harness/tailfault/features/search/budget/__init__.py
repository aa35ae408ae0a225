"""`tailfault budget`: the level of delay, loss, bandwidth or load at which the SLOs break."""
