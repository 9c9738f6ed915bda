"""Files, processes, signals, OpenGL and the machine's limits."""
