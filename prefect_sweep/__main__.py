"""Starts the command line."""

import gc


def main() -> None:
    """Imports and runs the command line, with the garbage collector tuned for a quick start."""
    # Imports make many objects and no garbage, and looking for it takes a fifth of the start.
    gc.disable()
    from prefect_sweep.cli import app

    gc.freeze()
    gc.enable()
    gc.set_threshold(20_000)
    try:
        app.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
