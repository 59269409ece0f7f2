"""Keeps ledgers up to date: YAML files in which a team tracks its Ray jobs."""
