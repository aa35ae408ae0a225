"""Where every verdict is decided. Each rule has a file of its own, apart from its sentences."""
