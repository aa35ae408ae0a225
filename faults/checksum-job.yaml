# A stand-in for your own job: replace `start`, and add `stop` if it needs one.
kind: command
link: wan
start: [sha256sum, /dev/zero]
