"""Dispatch through submitit, locally or on Slurm. Both start the same worker."""
