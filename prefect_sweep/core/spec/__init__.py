"""What a spec may hold. `sweep.py` has its top-level keys."""
