# A load balancer's probes: small, regular, and quick to give up.
kind: http
rate: 50/s
arrivals: constant
timeout: 1s
