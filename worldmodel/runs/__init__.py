"""The run folder, checkpoints, loggers and media."""
