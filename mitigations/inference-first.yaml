# Inference goes first at the bottleneck, and bulk traffic takes what is left.
kind: service_class
