"""Faults of the product that the simulation has found, and steers around until they are mended.

Each has a test in `test_scripted.py` that is expected to fail. Once it passes, delete the constant
and the conditions that use it, and the histories will cover that case too.
"""

# With transfer, a driver that wakes after losing its lease writes its batch's files. That reopens
# the jobs' files that its successor has closed, and its submit then runs the jobs again.
STALE_WRITE_REOPENS_JOBS = True

# When a worker is stopped or ends for a known cause, each job that it has claimed and that shows no
# record is settled at once. So a success whose record is late, but within `grace`, runs again.
NO_GRACE_FOR_PACKED_RECORDS = True

# With transfer, a worker that we have stopped and that the scheduler then forgets is taken never
# to have reached a node. Its attempts are withdrawn, though they ran.
FORGOTTEN_WORKER_COUNTS_AS_UNSTARTED = True
