"""The configs and the layout of job_submitter, from CERN's pylhc-submitter."""
