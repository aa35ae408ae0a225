# A dirty fibre: one packet in a hundred is lost.
kind: loss
link: wan
loss: 1%
