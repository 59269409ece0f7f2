"""Starts the command line."""

import gc
import sys


def main() -> None:
    """Imports and runs the command line, with the garbage collector tuned for a quick start."""
    # Imports make many objects and no garbage, and looking for it takes a fifth of the start.
    gc.disable()
    try:
        from prefect_sweep.cli import app

        app.import_commands(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)  # as a shell reports SIGINT
    gc.freeze()
    gc.enable()
    gc.set_threshold(20_000)
    try:
        app.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
