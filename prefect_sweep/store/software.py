"""Keeps the software that attempts ran with. Many have the same, so each kind is stored once."""

import hashlib

from sqlalchemy import Connection, select

from prefect_sweep.core.provenance import Software
from prefect_sweep.store.rows import add_row
from prefect_sweep.store.tables import software


def id_of(connection: Connection, run_id: int, found: Software) -> int:
    """The id of the run's row for this software, which is added if it is new."""
    facts = found.encode()
    key = {"run_id": run_id, "digest": hashlib.sha256(facts.encode()).hexdigest()[:32]}
    if (known := connection.scalar(select(software.c.id).filter_by(**key))) is not None:
        return int(known)
    return add_row(connection, software, {**key, "facts": facts})


def get(connection: Connection, software_id: int | None) -> Software:
    """The software with this id. Of an attempt that has none, nothing is known."""
    if software_id is None:
        return Software()
    facts = connection.execute(select(software.c.facts).filter_by(id=software_id)).scalar_one()
    return Software.decode(facts)


def of_run(connection: Connection, run_id: int) -> dict[int, Software]:
    """All software that the run's attempts have had, by its id."""
    rows = connection.execute(select(software.c.id, software.c.facts).filter_by(run_id=run_id))
    return {software_id: Software.decode(facts) for software_id, facts in rows}
