# Per-packet balancing over paths of unequal length.
kind: reorder
link: wan
share: 25%
delay: 5ms
