"""The simulation can fail. Each test takes one safeguard away, and expects a broken guarantee."""

from contextlib import suppress
from dataclasses import replace

import pytest

from prefect_sweep.backends.base import Unreachable
from prefect_sweep.backends.batch import Pack
from prefect_sweep.backends.transport import mirror
from prefect_sweep.backends.workspace import Workspace
from prefect_sweep.core.jobs import worker_status
from prefect_sweep.driver import reserve, send
from prefect_sweep.driver.collect import Collector
from tests.simulation.history import History, explore, restore, snapshot
from tests.simulation.model import PLAIN, Cluster, Mode, Violation

RAN_AGAIN = r"ran twice|ran again|ran after|ran more often"


def test_it_turns_red_without_the_token_lookup(monkeypatch):
    observe = Cluster.observe

    def by_id_alone(self, members):
        known = {}
        for batch, ids in members.items():
            known[batch] = {index: native_id for index, native_id in ids.items() if native_id}
        return observe(self, known)

    monkeypatch.setattr(Cluster, "observe", by_id_alone)
    with pytest.raises(Violation):
        explore(PLAIN, 0, 500)


def test_it_turns_red_without_the_early_commit(monkeypatch):
    """An intent that is committed only after its submit is gone if the driver dies before that."""
    next_batch, really_send, uncommitted = reserve.next_batch, send.send, []

    def reserve_later(*arguments):
        uncommitted[:] = [snapshot()]
        intent = next_batch(*arguments)
        if intent is None:
            uncommitted.clear()
        return intent

    def send_then_commit(*arguments):
        try:
            accepted = really_send(*arguments)
        except Exception:
            uncommitted.clear()
            raise
        uncommitted.clear()
        return accepted

    class Forgetful(History):
        def sleep(self):
            pass

        def crashed(self):
            if uncommitted:
                restore(uncommitted.pop())
            super().crashed()

    monkeypatch.setattr(reserve, "next_batch", reserve_later)
    monkeypatch.setattr(send, "send", send_then_commit)
    with pytest.raises(Violation, match=r"ran twice|under a cap"):
        explore(PLAIN, 0, 500, Forgetful)


def without_transfer(batch):
    return replace(batch, request=replace(batch.request, transfer=False))


def test_packing_turns_red_if_a_job_is_taken_back_without_its_claim(monkeypatch):
    fence = Workspace.fence

    def fence_all_but_packs(self, claims):
        taken = []
        for claim in claims:
            if isinstance(claim.batch, Pack):
                taken.append(True)
            else:
                taken += fence(self, [claim])
        return taken

    monkeypatch.setattr(Workspace, "fence", fence_all_but_packs)
    with pytest.raises(Violation, match=RAN_AGAIN):
        explore(Mode(packed=True), 1, 500)


@pytest.mark.parametrize("mode", [Mode(transfer=True), Mode(packed=True, transfer=True)], ids=str)
def test_transfer_turns_red_if_the_fence_leaves_the_job_file_open(monkeypatch, mode):
    fence = Workspace.fence

    def by_claims_alone(self, claims):
        return fence(self, [each._replace(batch=without_transfer(each.batch)) for each in claims])

    monkeypatch.setattr(Workspace, "fence", by_claims_alone)
    with pytest.raises(Violation, match=RAN_AGAIN):
        explore(mode, 1, 500)


def test_transfer_turns_red_if_a_record_counts_while_files_are_still_coming(monkeypatch):
    examine = Collector._examine

    def at_once(self, batch, *arguments):
        return examine(self, without_transfer(batch), *arguments)

    monkeypatch.setattr(Collector, "_examine", at_once)
    with pytest.raises(Violation, match="a success without its files"):
        explore(Mode(transfer=True), 1, 500)


def test_ssh_turns_red_if_claims_are_taken_in_the_mirror(monkeypatch):
    monkeypatch.setattr(mirror.Mirror, "fence", Workspace.fence)
    with pytest.raises(Violation, match=RAN_AGAIN):
        explore(Mode(ssh=True), 1, 500)


def test_ssh_turns_red_if_jobs_are_judged_after_a_failed_fetch(monkeypatch):
    sync = mirror.Mirror.sync

    def sync_or_go_on(*arguments):
        with suppress(Unreachable):
            sync(*arguments)

    monkeypatch.setattr(mirror.Mirror, "sync", sync_or_go_on)
    with pytest.raises(Violation, match=r"ran again|was lost"):
        explore(Mode(ssh=True), 1, 500)


def test_slots_turn_red_if_a_memory_kill_is_charged_to_all_that_it_hit(monkeypatch):
    monkeypatch.setattr(worker_status, "as_suspect", lambda status: status)
    with pytest.raises(Violation, match="blamed for a memory kill"):
        explore(Mode(packed=True, slots=True), 1, 500)
