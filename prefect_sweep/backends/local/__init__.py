"""This machine, with a process for each job."""
