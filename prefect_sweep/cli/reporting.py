def report() -> None:
    """To be written."""
