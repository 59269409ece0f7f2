"""Deletes Ray jobs whose results are in the store.

Ray keeps each job, with its secrets, until someone deletes it, and every listing carries them all.

The head goes on watching a job for a second or two after its end. If the job is deleted meanwhile,
the head enters it again, as one that has FAILED. So a deletion waits a moment, in a thread of its
own, which the process waits for before it exits.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from loguru import logger

from prefect_sweep.backends.ray.api import JobsApi, RayJob
from prefect_sweep.backends.ray.replies import Failed, NoSuchJob
from prefect_sweep.core.errors import SweepError

_WATCHED_SECONDS = 3.0
# After a refusal or a silence, so that an exit does not wait for one time-out for each job.
_REST_SECONDS = 10.0


class JobDeleter:
    """Deletes the jobs of one cluster. If it cannot, it warns once and leaves them."""

    def __init__(self, api: JobsApi) -> None:
        self._api = api
        self._thread = ThreadPoolExecutor(1, "ray-deleter")
        self._resting_until = 0.0
        self._has_warned = False

    def delete_soon(self, job: RayJob) -> None:
        """Has a job that has ended deleted, and returns at once."""
        # The cluster's clock may be ahead of ours.
        age = max(0.0, time.time() - job.ended_at) if job.ended_at else 0.0
        due = time.monotonic() + _WATCHED_SECONDS - age
        try:
            self._thread.submit(self._delete, job.id, due)
        except RuntimeError:  # the process is exiting, and a driver's thread takes its last step
            self._delete(job.id, due)

    def _delete(self, job_id: str, due: float) -> None:
        if time.monotonic() < self._resting_until:
            return
        time.sleep(max(0.0, due - time.monotonic()))
        try:
            with suppress(NoSuchJob):
                self._api.delete(job_id)
        except SweepError as error:
            if not isinstance(error, Failed):
                self._resting_until = time.monotonic() + _REST_SECONDS
            if not self._has_warned:
                self._has_warned = True
                logger.warning(
                    "finished jobs such as {} stay at Ray, with their variables: {}. "
                    "`ray job delete` removes them.",
                    job_id,
                    error,
                )
