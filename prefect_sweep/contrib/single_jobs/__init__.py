"""Runs one command at a time, outside any sweep, as `ray job` does."""
