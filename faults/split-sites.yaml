# The sites cannot reach each other at all.
kind: partition
link: wan
