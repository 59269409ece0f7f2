"""Decides what to run next, from what has been measured. `strategy.py` has the protocol."""
