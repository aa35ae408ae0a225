# Bulk traffic is always held to 30% of the link.
kind: throttle
