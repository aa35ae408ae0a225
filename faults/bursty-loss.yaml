# A wireless hop: losses come in runs.
kind: loss
link: wan
loss: 2%
burst: 8
