# Another tenant takes every core of the node at the link's far end.
kind: noisy_neighbour
link: wan
busy: 100%
