"""The `sync_ledger` flow."""

from typing import cast

from loguru import logger
from prefect import flow
from prefect.states import Failed

from prefect_sweep.backends.ray.access import open_api
from prefect_sweep.backends.ray.api import JobsApi
from prefect_sweep.blocks import lookup
from prefect_sweep.contrib.ledger.sync import SyncReport, dashboard_address, sync
from prefect_sweep.core.errors import SweepError, UsageError
from prefect_sweep.tasks._logs import forwarding_logs


@flow(name="sync-ledger")
def sync_ledger(
    ledger: str,
    ids: list[str] | str = "all",
    config: str | None = None,
    cluster: str | None = None,
    address: str | None = None,
    dry_run: bool = False,
) -> SyncReport:
    """Updates the status of Ray jobs in a ledger, and adds the jobs that it lacks.

    If a job cannot be synced, the others still are, and the flow run ends Failed.

    Args:
        ledger: The ledger's absolute path, or `match` to choose by the rules in the config.
        ids: Submission ids, a .txt or .list file of them, or `all` for the whole cluster.
        config: The absolute path of a YAML file of patterns, rewrites and rules.
        cluster: The name of a saved Ray block, for the address and the credentials.
        address: Ray's dashboard, without a password, in place of a block. The default is the
            worker's DASHBOARD_ADDRESS, then Ray's own variables.
        dry_run: Log the difference and write nothing.
    """

    def connect() -> JobsApi:
        return lookup.ray_api(cluster) if cluster else open_api(dashboard_address(address))

    try:
        if cluster and address:
            raise UsageError("give `cluster` or `address`, but not both")
        with forwarding_logs(None):
            report = sync(ledger, [ids] if isinstance(ids, str) else ids, connect, config, dry_run)
            if report.difference:
                logger.info("the difference:\n{}", report.difference)
            logger.info(report.summary())
        if complaints := report.complaints():
            raise SweepError("\n".join([*complaints, report.summary()]))
    except SweepError as error:
        return cast(SyncReport, Failed(message=str(error), data=error))
    return report
