# Inference is marked AF41 and classed by that mark, as in a network that already runs DiffServ.
kind: service_class
dscp: AF41
