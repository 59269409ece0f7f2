"""A cluster behind SSH: its commands, its paths, and a mirror of its files."""
