# A congested lossless fabric pauses the link again and again. Simulated on TCP.
kind: pause_storm
link: wan
pause: 30ms
every: 100ms
