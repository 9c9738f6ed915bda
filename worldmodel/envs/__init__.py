"""dm_control, Gymnasium and Gridworld behind one interface."""
