# An optic that fades without ever losing its signal.
kind: silent_degradation
link: wan
loss: 3%
jitter: 5ms
