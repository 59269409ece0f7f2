"""The `prefect-sweep` command. Data goes to standard output; all else to standard error."""

import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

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


# In the order of the help. Each is imported from its file in `commands/` when it is used.
_COMMANDS = {
    "init": "init:init",
    "run": "run:run",
    "status": "status:status",
    "results": "results:results",
    "compare": "compare:compare",
    "history": "history:history",
    "report": "report:report",
    "logs": "logs:logs",
    "shell": "shell:shell",
    "cancel": "cancel:cancel",
    "retry": "retry:retry",
    "advance": "advance:advance",
    "priority": "priority:priority",
    "prune": "prune:prune",
    "delete": "delete:delete",
    "doctor": "doctor:doctor",
    "import": "import_:import_config",
    "schema": "schema:schema",
    "completion": "completion:completion",
    "job": "job:app",
    "ledger": "ledger:app",
}
for order, (name, function) in enumerate(_COMMANDS.items()):
    app.command(f"prefect_sweep.cli.commands.{function}", name=name, sort_key=order)


def import_commands(arguments: Sequence[str]) -> None:
    """Imports the command that the arguments name.

    Without one it imports all, since the help shows a summary only for those that are imported.
    """
    names_one = arguments and arguments[0] in _COMMANDS
    for name in arguments[:1] if names_one else _COMMANDS:
        app[name]


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Runs one command and exits: with 2 for wrong usage, and 1 for another error of ours."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a value's letters
    arguments = sys.argv[1:] if arguments is None else arguments
    import_commands(arguments)
    try:
        status = app(arguments, exit_on_error=False, print_error=False) or 0
        sys.stdout.flush()
    except CycloptsError as error:
        status = _complain(f"{error}\nSee: prefect-sweep --help", 2)
    except SweepError as error:
        status = _complain(str(error), 2 if isinstance(error, UsageError) else 1)
    except KeyboardInterrupt:
        status = 130  # as a shell reports SIGINT
    except BrokenPipeError:
        # The reader has had enough. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141  # as a shell reports SIGPIPE
    prefect_api.exit_with(status)


def _complain(message: str, status: int) -> int:
    terminal.report_error(message)
    return status
