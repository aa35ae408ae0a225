# Chat in the rhythm of a made-up trace: two quiet minutes with a rush of bursts in the middle.
# Copy it and name your own trace, in the same three columns.
kind: llm
trace: samples/shift-change.csv
peak_window: 30s
timeout: 5s
