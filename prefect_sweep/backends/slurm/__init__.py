"""Slurm, with a job array for each batch."""
