# The bottleneck holds 20 ms at most, so bulk traffic is dropped before it builds a long queue.
kind: right_sized_buffer
buffer: 20ms
