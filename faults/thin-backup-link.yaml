# Traffic has fallen back on a much slower link.
kind: bandwidth
link: wan
rate: 20Mbit/s
