"""From a grid to finished runs, on this machine or on Slurm."""
