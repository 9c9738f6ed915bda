"""dm_control and Gymnasium behind one interface, and rendering."""
