"""The `prefect-sweep` command. Data goes to standard output; all else to standard error."""

import io
import os
import sys
from collections.abc import Sequence
from typing import Literal, NoReturn

from cyclopts import App, CycloptsError, Parameter

from prefect_sweep.cli import prefect_api, terminal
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
    _import_all()
    print(app.generate_completion(shell=shell))


# Each is imported when it is used.
_COMMANDS = {
    "init": ".starting:init",
    "run": ".running:run",
    "status": ".looking:status",
    "results": ".looking:results",
    "compare": ".comparing:compare",
    "report": ".reporting:report",
    "logs": ".looking:logs",
    "cancel": ".managing:cancel",
    "retry": ".running:retry",
    "advance": ".running:advance",
    "priority": ".managing:priority",
    "delete": ".managing:delete",
    "doctor": ".checking:doctor",
    "import": ".importing:import_config",
    "schema": ".starting:schema",
    "completion": ":completion",
    "job": ".job:app",
    "ledger": ".ledger:app",
}
for order, (name, place) in enumerate(_COMMANDS.items()):
    app.command(__name__ + place, name=name, sort_key=order)


def _import_all() -> None:
    """The list of commands shows a summary only for those that are imported."""
    for name in _COMMANDS:
        app[name]


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a value's letters
    arguments = sys.argv[1:] if arguments is None else arguments
    if not arguments or arguments[0] not in _COMMANDS:
        _import_all()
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
