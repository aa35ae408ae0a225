"""`tailfault incident import`: from what people have after an incident to a scenario that plays it again."""
