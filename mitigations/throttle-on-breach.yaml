# Bulk traffic runs free until one of the scenario's SLOs breaks, and is then held to 30% of the link.
kind: throttle
when: slo
