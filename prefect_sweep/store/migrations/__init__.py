"""The store's formats: `versions/` has a file for each, and `upgrade.py` applies them."""
