"""Imports an sbatch script as a spec."""
