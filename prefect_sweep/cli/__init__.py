"""The `prefect-sweep` command. Data goes to standard output; all else to standard error."""

import io
import os
import sys
from collections.abc import Callable, Sequence
from typing import Literal, NoReturn

from cyclopts import App, CycloptsError, Parameter

from prefect_sweep.cli import (
    checking,
    comparing,
    importing,
    job,
    ledger,
    looking,
    managing,
    prefect_api,
    reporting,
    running,
    starting,
    terminal,
)
from prefect_sweep.core.errors import SweepError, UsageError

app = App(
    name="prefect-sweep",
    help="Run parameter sweeps from one YAML file, locally or on a cluster.",
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
)


def completion(shell: Literal["bash", "zsh", "fish"], /) -> None:
    """Print a script that completes commands and options in your shell."""
    print(app.generate_completion(shell=shell))


_COMMANDS: Sequence[Callable[..., int | None]] = (
    starting.init,
    running.run,
    looking.status,
    looking.results,
    comparing.compare,
    reporting.report,
    looking.logs,
    managing.cancel,
    running.retry,
    running.advance,
    managing.priority,
    managing.delete,
    checking.doctor,
    importing.import_config,
    starting.schema,
    completion,
)
for order, function in enumerate(_COMMANDS):
    name = "import" if function is importing.import_config else None
    app.command(function, name=name, sort_key=order)
for order, group in enumerate((job.app, ledger.app), len(_COMMANDS)):
    group.sort_key = order
    app.command(group)


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a value's letters
    try:
        status = app(arguments, exit_on_error=False, print_error=False) or 0
        sys.stdout.flush()
    except CycloptsError as error:
        status = _complain(f"{error}\nSee: prefect-sweep --help", 2)
    except SweepError as error:
        status = _complain(str(error), 2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        status = 130
    except BrokenPipeError:
        # The reader has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    prefect_api.exit_with(status)


def _complain(message: str, status: int) -> int:
    terminal.report_error(message)
    return status
