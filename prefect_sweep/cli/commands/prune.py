"""The `prune` command."""

from collections.abc import Sequence

from loguru import logger

from prefect_sweep.cli import terminal
from prefect_sweep.cli.options import DEFAULTS, Common
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.core.units import format_bytes, parse_duration
from prefect_sweep.core.wording import count, one_line
from prefect_sweep.service import prune as pruning
from prefect_sweep.service.prune import Prunable
from prefect_sweep.store import Store, runs
from prefect_sweep.store.runs import Run


def prune(
    sweep: str | None = None,
    /,
    *,
    run: int | None = None,
    older_than: str | None = None,
    files_only: bool = False,
    dry_run: bool = False,
    yes: bool = False,
    common: Common = DEFAULTS,
) -> int:
    """Free the space of finished runs, with or without their results.

    Args:
        sweep: The sweep's name. The default is all of yours.
        run: Only the run with this number.
        older_than: Only runs that finished at least so long ago, such as 30d.
        files_only: Keep the results, and remove only the files and logs.
        dry_run: Only say what it would free.
        yes: Do not ask first.
    """
    if not (sweep or older_than or files_only or dry_run):
        raise UsageError("name a sweep, or give --older-than or --files-only")
    store = common.start()
    chosen, kept = pruning.choose(store, _asked_for(store, sweep, run, older_than), files_only)
    for each in kept:
        terminal.errors.print(f"Keeping run {each.run.number} of {each.run.name}: {each.reason}")
    shown = [each for each in chosen if each.has_files or not files_only]
    if shown:
        _show(shown, files_only)
    else:
        terminal.errors.print("Nothing to prune.")
    if dry_run:
        return 0
    if shown and not yes:
        terminal.confirm("Prune them?", "pruned")
    _prune_each(store, chosen, files_only)
    if shown:
        logger.info("pruned {}, which freed {}", count(len(shown), "run"), _total(shown))
    return 1 if sweep and kept and not (chosen or older_than) else 0


def _asked_for(store: Store, sweep: str | None, number: int | None, age: str | None) -> list[Run]:
    owner = runs.current_owner()
    with store.read() as connection:
        if sweep and number is not None:
            asked = [runs.find(connection, owner, sweep, number)]
        elif sweep:
            asked = runs.named(connection, owner, sweep)
        elif number is not None:
            raise UsageError("--run needs the sweep's name")
        else:
            asked = runs.of_owner(connection, owner)
    if age is None:
        return asked
    try:
        seconds = parse_duration(age)
    except ValueError as error:
        raise UsageError(f"--older-than: {error}") from None
    return pruning.older_than(store, asked, seconds)


def _show(chosen: Sequence[Prunable], files_only: bool) -> None:
    headings = ["sweep", "run", "files", "size"]
    rows = [
        [
            one_line(each.run.name),
            str(each.run.number),
            f"{each.here.files:,}",
            format_bytes(each.here.bytes),
        ]
        for each in chosen
    ]
    if any(each.remote_bytes != 0 for each in chosen):
        headings.append("on the cluster")
        for row, each in zip(rows, chosen, strict=True):
            row.append("unknown" if each.remote_bytes is None else format_bytes(each.remote_bytes))
    terminal.print_table(headings, rows, range(1, len(headings)))
    results = "Their results stay" if files_only else "Their results go too"
    print(f"Pruning these would free {_total(chosen)}. {results}.", flush=True)


def _total(chosen: Sequence[Prunable]) -> str:
    size = format_bytes(sum(each.here.bytes + (each.remote_bytes or 0) for each in chosen))
    return f"over {size}" if any(each.remote_bytes is None for each in chosen) else size


def _prune_each(store: Store, chosen: Sequence[Prunable], files_only: bool) -> None:
    """Goes on after a run that cannot be pruned, and raises SweepError at the end."""
    errors = []
    pruned: set[int] = set()
    for each in chosen:
        try:
            pruning.prune(store, each, files_only, pruned)
            pruned.add(each.run.id)
        except SweepError as error:
            errors.append(str(error))
    if errors:
        raise SweepError("\n".join(errors))
