"""Chat, completions and embeddings: their settings, prompts and conversations."""
