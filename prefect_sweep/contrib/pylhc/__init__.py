"""Imports the configs of job_submitter, from CERN's pylhc-submitter."""
