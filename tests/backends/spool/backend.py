"""Starts each job at once, and keeps its process id in a file beside its batch."""

import subprocess
from functools import cache
from pathlib import Path

import psutil

from prefect_sweep.backends.base import Backend, Observation, Receipt, Rejected
from prefect_sweep.core.jobs.admission import Site
from prefect_sweep.core.jobs.lifecycle import State
from prefect_sweep.core.jobs.verdict import Presence, SchedulerStatus
from prefect_sweep.node.templates import compile_template


def connect(config, captured, secrets):
    return _shared()


@cache
def _shared():
    return Spool()


class Spool(Backend):
    def site(self):
        return Site("spool", max_batch=100)

    def render(self, batch, members):
        script = Path(__file__).with_name("submit.sh.j2").read_text()
        queue = dict(batch.request.options).get("queue")
        return {"submit.sh": compile_template(script).render(batch=batch, queue=queue)}

    def submit(self, batch, environment):
        if batch.request.gpus:
            raise Rejected("the spool has no GPUs")
        native_ids = []
        for member in range(batch.size):
            process = subprocess.Popen(
                [batch.submit_file, str(member)], env=environment.here(), start_new_session=True
            )
            _id_file(batch, member).write_text(str(process.pid))
            native_ids.append(str(process.pid))
        return Receipt(native_ids)

    def observe(self, members):
        return Observation(
            {
                key: SchedulerStatus(Presence.ACTIVE, State.RUNNING, native_id=str(process.pid))
                for key, process in _running(members)
            }
        )

    def cancel(self, members):
        for _, process in _running(members):
            process.terminate()


def _id_file(batch, member):
    return batch.directory / f"spool-{member}"


def _running(members):
    for batch, of_batch in members.items():
        for member in of_batch:
            try:
                process = psutil.Process(int(_id_file(batch, member).read_text()))
                if process.status() != psutil.STATUS_ZOMBIE:
                    yield (batch.token, member), process
            except (FileNotFoundError, psutil.NoSuchProcess):
                continue
