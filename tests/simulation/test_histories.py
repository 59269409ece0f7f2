"""Random histories, shared evenly between the modes. SWEEP_TEST_HISTORIES says how many in all."""

import math
import os

import pytest

from tests.harness import FULL
from tests.simulation.history import explore, play
from tests.simulation.model import MODES

HISTORIES = int(os.environ.get("SWEEP_TEST_HISTORIES") or (100_000 if FULL else 800))
# A chunk is one test, and so what pytest-xdist hands to a process.
LARGEST_CHUNK = 500
CHUNKS_PER_MODE = math.ceil(HISTORIES / len(MODES) / LARGEST_CHUNK)
CHUNK_SIZE = math.ceil(HISTORIES / len(MODES) / CHUNKS_PER_MODE)


def mishaps_of(mode):
    if mode.slots and not FULL:  # to meet the rare ones too would take hundreds of histories
        return {"crash", "cancel", "slot died", "memory kill"}
    mishaps = {
        "crash",
        "seeds crashed at every point",
        "stale driver",
        "cancel",
        "outage",
        "submit lost",
        "submit limit",
        "accepted but timed out",
        "surfaced late",
        "forgotten",
        "requeued",
        "reused id",
        "node failure",
        "exit code",
    }
    if mode.packed:
        mishaps |= {"job killed", "worker out of time"}
    if mode.slots:
        mishaps |= {"slot died", "memory kill"}
    if mode.transfer:
        mishaps.add("results lost")
    else:
        mishaps.add("late record")
    if mode.ssh:
        mishaps |= {"request lost", "reply lost", "downloads fail"}
    return mishaps


@pytest.mark.parametrize("chunk", range(CHUNKS_PER_MODE))
@pytest.mark.parametrize("mode", MODES, ids=str)
def test_no_attempt_runs_twice_every_job_ends_and_the_cap_holds(mode, chunk):
    first_seed = (chunk * len(MODES) + MODES.index(mode)) * 2 * LARGEST_CHUNK
    tally = explore(mode, first_seed, CHUNK_SIZE)
    assert tally["histories"] >= CHUNK_SIZE
    # A small chunk can miss a rare mishap by chance, so it goes on until it has met them all.
    for seed in range(first_seed + LARGEST_CHUNK, first_seed + 2 * LARGEST_CHUNK):
        if set(tally) >= mishaps_of(mode):
            break
        tally += play(seed, mode).cluster.seen
    assert set(tally) >= mishaps_of(mode)
