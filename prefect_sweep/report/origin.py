"""Where a run's results came from, in JSON's types."""

from datetime import UTC, datetime

from prefect_sweep.store.history import Origin


def origin_json(origin: Origin) -> dict[str, object]:
    """Returns the commit and the dates, and for each fact about the nodes its jobs by value."""
    commit = origin.commit
    return {
        "commit": commit.id if commit else None,
        "dirty": commit.dirty if commit else None,
        "started_at": _iso(origin.started_at),
        "finished_at": _iso(origin.finished_at) if origin.finished_at else None,
        "nodes": {fact: dict(jobs_by_value) for fact, jobs_by_value in origin.facts.items()},
    }


def _iso(moment: float) -> str:
    return datetime.fromtimestamp(moment, UTC).isoformat(timespec="seconds")
