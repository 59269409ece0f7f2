"""The `completion` command."""

from typing import Literal

from prefect_sweep.cli.app import app
from prefect_sweep.cli.app import import_all_commands


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that completes commands and options in your shell."""
    import_all_commands()
    print(app.generate_completion(shell=shell))
