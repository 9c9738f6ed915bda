"""Settings: their schema, how users write them, and how they are layered."""
