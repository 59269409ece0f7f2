"""Runs many jobs inside a few allocations, the workers."""
