"""One switch for each kind of change: it installs, engages, reads back, releases and counts it."""
