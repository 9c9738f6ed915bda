"""The agent protocol, the loop, evaluation, saving, fine-tuning and A3C's workers."""
