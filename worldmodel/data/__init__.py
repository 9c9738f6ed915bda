"""The step record, replay and episode files."""
