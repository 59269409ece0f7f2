"""Measures us and our peers side by side.

`make bench` runs it, and docs/reference/performance.md explains it.
"""
