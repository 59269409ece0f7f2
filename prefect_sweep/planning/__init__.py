"""From a spec and its files to a checked plan. Start with `load.py`."""
