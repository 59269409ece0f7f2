"""The `completion` command."""

from typing import Literal

from prefect_sweep.cli.app import app, import_commands


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that completes commands and options in your shell."""
    import_commands([])
    print(app.generate_completion(shell=shell))
