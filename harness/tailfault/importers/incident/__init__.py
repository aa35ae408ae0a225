"""From what people have after an incident to the episodes that would play it again."""
