"""Fills `{{ placeholders }}` so that a value is always data. Start with `render.py`."""
