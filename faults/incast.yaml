# Four senders answer at once into one shallow switch port.
kind: microburst
link: wan
oversubscription: "4:1"
burst: 10ms
every: 100ms
buffer: 64kB
