"""Work on finished runs, and on many at once: dreams, sweeps and reports."""
