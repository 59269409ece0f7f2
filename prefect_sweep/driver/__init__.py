"""Moves runs on: collects what their jobs did, and submits more. Start with `step.py`."""
