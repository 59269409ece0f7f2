"""The charts of a run, for the HTML report, for files and for Prefect's artifacts."""
