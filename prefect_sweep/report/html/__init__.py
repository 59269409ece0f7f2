"""The HTML report: one file, with its charts inside it."""
