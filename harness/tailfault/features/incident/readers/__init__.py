"""One reader for each kind of text that people have after an incident."""
