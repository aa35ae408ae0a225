# The working fibre is cut, and 50 ms later traffic is on a protect path about 2,000 km longer.
kind: protection_switch
link: wan
outage: 50ms
delay: 10ms
