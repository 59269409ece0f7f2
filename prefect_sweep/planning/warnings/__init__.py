"""Warnings about a spec that is valid, but probably not what its author meant."""
