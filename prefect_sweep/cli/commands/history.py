"""The `history` command."""

from prefect_sweep.cli import terminal
from prefect_sweep.cli.options import DEFAULTS, Common, find_run
from prefect_sweep.report.export import to_json
from prefect_sweep.report.history import history_json, read_history, runs_table, trends_table


def history(
    sweep: str, /, *, json: bool = False, owner: str | None = None, common: Common = DEFAULTS
) -> None:
    """List a sweep's runs, and each point's trend with the run and commit at which it changed.

    Args:
        sweep: The sweep's name.
        json: Print JSON.
        owner: Another user of a shared store.
    """
    store = common.start()
    run = find_run(store, sweep, owner=owner)
    with store.read() as connection:
        found = read_history(connection, run)
    if json:
        print(to_json(history_json(found)))
        return
    terminal.show_table(runs_table(found))
    print()
    terminal.show_table(trends_table(found))
