"""Measures us and our peers side by side. `make bench` runs it; docs/performance.md explains it."""
