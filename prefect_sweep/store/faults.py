"""Tells a store that is busy or restarting from one that needs mending, and words the error."""

from sqlalchemy.exc import DBAPIError, OperationalError

from prefect_sweep.core.errors import SweepError

NEEDS_UTF8 = (
    "Make a database with `createdb --encoding=UTF8 --locale=C --template=template0`, "
    "and move any sweeps to it with pg_dump"
)
# By a phrase in the database's own message.
_ADVICE = {
    "locked": "Another program holds it; close that",
    "lock timeout": "Another program holds it; close that",
    "full": "Free some space there",
    "disk i/o": "Check that its disk is healthy and not full",
    "readonly": "Make it writable",
    "unable to open": "Make its directory writable",
    "no equivalent in encoding": NEEDS_UTF8,
    "permission denied for": "Have its owner grant you all rights on its tables and sequences",
}
# PostgreSQL's classes of errors for: a lost connection, too many connections, a lock that was not
# granted in time, a server that shuts down or starts, and a session that idled in a transaction.
_PASSING_SQLSTATES = ("08", "53300", "55P03", "57P0", "25P03")


class StoreUnavailable(SweepError):
    """The store is locked or out of reach, which may pass. A commit may have happened or not."""

    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason  # in the database's words


def may_pass(error: DBAPIError) -> bool:
    """Whether waiting may help: the store is locked, restarting or out of reach."""
    if name := getattr(error.orig, "sqlite_errorname", None):
        return bool(name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED", "SQLITE_PROTOCOL")))
    if state := getattr(error.orig, "sqlstate", None):
        return bool(state.startswith(_PASSING_SQLSTATES))
    # A failure to connect has no code.
    return error.connection_invalidated or isinstance(error, OperationalError)


def explain(error: DBAPIError, store: str) -> SweepError:
    """Turns a database's error into ours, with advice: StoreUnavailable if it may pass."""
    said = str(error.orig).strip().splitlines()[0]
    if getattr(error.orig, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
        return damaged(store, said)
    advice = next((text for sign, text in _ADVICE.items() if sign in said.lower()), "Mend that")
    message = (
        f"cannot use the store {store}: {said}. "
        f"{advice}, then run the same command again; nothing is lost."
    )
    return StoreUnavailable(message, said) if may_pass(error) else SweepError(message)


def damaged(store: str, why: str) -> SweepError:
    """The error for a file that is corrupt, or is not a database."""
    return SweepError(
        f"the store {store} is damaged, or is no store: {why}. Results in it may be lost. "
        "Restore it from a backup, or try sqlite3's `.recover` on a copy. If you move it away, "
        "a new store is made, in which every sweep runs again."
    )
