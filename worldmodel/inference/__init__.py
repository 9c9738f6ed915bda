"""`load`: a trained policy and world model, for the user's own loop."""
