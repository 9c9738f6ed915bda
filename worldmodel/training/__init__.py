"""The agent protocol, the loop, evaluation, precision and compilation."""
