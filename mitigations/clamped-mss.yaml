# TCP's segments are kept small enough for the fault's MTU.
kind: mss_clamp
