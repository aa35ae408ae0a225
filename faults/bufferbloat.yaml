# An oversized buffer that other traffic keeps full.
kind: queue_bloat
link: wan
buffer: 200ms
