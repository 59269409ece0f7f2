"""The way to a scheduler's commands and files: on this machine, or over SSH."""
