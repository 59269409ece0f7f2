"""What runs on a node: the wrapper and the worker, following `node/PROTOCOL.md` in Python.

The real ones are bash, and too slow to start a million times. These read the files that the real
driver wrote, and leave claims and exit records for it to read. A program is a generator that
yields how many seconds pass before its next move, so the scheduler can kill it in between.
"""

import os
import re
from copy import copy
from pathlib import Path

from prefect_sweep.node import layout

SUCCESS = "stage=done\nstatus=0\n"
FAILURE = "stage=command\nstatus=3\n"
STOPPED = "stage=command\nstopped=outside\nstatus=143\n"
KILLED = "stage=command\nstatus=137\n"
OUT_OF_TIME = "stage=done\nstopped=limit\nstatus=0\n"


def read(path):
    """The text of a file, which is empty if there is none."""
    try:
        with open(path) as file:
            return file.read()
    except FileNotFoundError:
        return ""


def write(path, text):
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write(text)


def values_of(variable, script):
    return re.findall(rf"\b{variable}=(\S+)", script)


class SharedDisk:
    """The run's directory, on a file system that the nodes share with the login node."""

    def __init__(self):
        self.late = {}  # records that only the nodes can see yet: the text, and when it shows

    def make_directory(self, path):
        """Whether it was not there before."""
        try:
            os.makedirs(path)
        except FileExistsError:
            return False
        return True

    def exists(self, path):
        return os.path.exists(path)

    def is_file(self, path):
        return os.path.isfile(path)

    def read(self, path):
        if path in self.late:
            return self.late[path][0]
        return read(path)

    def write(self, path, text):
        write(path, text)

    def show_late_records(self, now):
        for path, (text, shows_at) in list(self.late.items()):
            if shows_at <= now:
                write(path, text)
                del self.late[path]


class Sandbox:
    """A node's own directory under file transfer. It starts empty, so it holds no claims."""

    def __init__(self):
        self.files, self.directories = {}, []

    def make_directory(self, path):
        self.directories.append(path)
        return True

    def exists(self, path):
        return path in self.files

    is_file = exists

    def read(self, path):
        return self.files.get(path, "")

    def write(self, path, text):
        self.files[path] = text

    def send_back(self, random):
        """Merges into the run's directory. The files come in any order, and not all at once."""
        for path in self.directories:
            if not os.path.exists(path):
                os.makedirs(path)
        paths = list(self.files)
        random.shuffle(paths)
        pause_at = random.randrange(len(paths) + 1)
        for index, path in enumerate(paths):
            if index == pause_at:
                yield random.choice([0, 3, 12])
            if not os.path.isdir(path):
                write(path, self.files[path])


class Process:
    """One start of one member of a batch."""

    def __init__(self, cluster, batch, member, restart):
        self.cluster, self.batch, self.restart = cluster, batch, restart
        self.own = f"{batch.directory}/{member}"
        # With file transfer too, a node gets this file only when its job starts.
        self.script = read(f"{self.own}.{layout.JOB}")
        self.disk = Sandbox() if batch.request.transfer else cluster.disk
        self.name = f"{batch.token}.{member}"
        self.attempt = None  # the one that is running: its job, its number and its record's path
        self.unreturned = {}  # for each job whose record is in the sandbox, whether it succeeded
        self.is_returning = False
        self.moves = self._all_moves()

    @property
    def attempts(self):
        """Those that are running."""
        return [self.attempt] if self.attempt else []

    def program(self):
        raise NotImplementedError

    def _all_moves(self):
        # Only a sandbox has no claims to go by, and there the driver closes the file instead.
        if self.script and not self.script.endswith("exit 0\n"):
            yield from self.program()
        if self.batch.request.transfer:
            self.is_returning = True
            yield from self.disk.send_back(self.cluster.random)
            for job, succeeded in self.unreturned.items():
                self.cluster.attempt_ended(job, succeeded)
            self.unreturned.clear()

    def kill(self, record):
        """The running attempt leaves `record`, if there is one. A sandbox is lost."""
        if self.attempt:
            self.end_attempt(record)
        for job in self.unreturned:
            self.cluster.seen["results lost"] += 1
            self.cluster.attempt_ended(job, succeeded=False)

    def claim(self, restart):
        return f"{self.own}.{restart}.{layout.CLAIM}"

    def record(self, restart):
        return f"{self.own}.{restart}.{layout.EXIT}"

    def run_attempt(self, number, attempt, record_path):
        job = self.cluster.job_name(self.batch.root, number)
        self.cluster.attempt_began(job, attempt)
        self.attempt = job, attempt, record_path
        yield self.cluster.random.choice([0, 2, 8, 15])

    def end_attempt(self, record):
        (job, attempt, path), self.attempt = self.attempt, None
        if record:
            self.write_log(job[1], attempt)
            self.leave_record(path, record)
        if self.batch.request.transfer:
            self.unreturned[job] = record == SUCCESS
        else:
            self.cluster.attempt_ended(job, record == SUCCESS)

    def write_log(self, number, attempt):
        directory = layout.attempt_directory(self.batch.root, number, attempt)
        self.disk.write(f"{directory}/{layout.STDOUT}", "output\n")

    def leave_record(self, path, record):
        if not self.batch.request.transfer and (delay := self.cluster.record_delay()):
            self.disk.late[path] = record, self.cluster.now + delay
        else:
            self.disk.write(path, record)


class Wrapper(Process):
    """`run_member` in `wrapper.sh`: one attempt of one job."""

    def program(self):
        earlier = range(self.restart)
        if any(self.disk.is_file(self.claim(restart)) for restart in earlier):
            return
        if not self.disk.make_directory(self.claim(self.restart)):
            return
        number = int(values_of("job_id", self.script)[0])
        attempt = int(values_of("first_attempt", self.script)[0]) + self.restart
        if any(self.disk.read(self.record(restart)) == SUCCESS for restart in earlier):
            self.write_log(number, attempt)
            self.disk.write(self.record(self.restart), SUCCESS)
            return
        yield from self.run_attempt(number, attempt, self.record(self.restart))
        self.end_attempt(FAILURE if self.cluster.fault("exit code", 0.1) else SUCCESS)


class Worker(Process):
    """`run_worker` in `worker.sh`: one packed job after another."""

    has_neighbours = False

    def program(self):
        if self.restart > 0 or not self.disk.make_directory(self.claim(0)):
            return
        if ending := (yield from self.work()):
            self.leave_record(self.record(0), ending)

    def work(self):
        """Returns the worker's record, if it is to leave one."""
        jobs = self._assigned_jobs() if self.batch.request.transfer else self._jobs_in_pool()
        has_worked = False
        for entry, job_script in jobs:
            taken = f"{entry}.0.{layout.TAKEN}"
            if self.disk.exists(taken):
                continue
            if self.disk.is_file(self.claim(1)):
                return None
            chance = 0.5 if self.has_neighbours else 0.15  # a slot seldom gets a second job
            if has_worked and self.cluster.fault("worker out of time", chance):
                return OUT_OF_TIME
            self.disk.write(taken, f"{self.name}\n")
            if not job_script:
                return None
            number = int(values_of("job_id", job_script)[0])
            attempt = int(values_of("first_attempt", job_script)[0])
            yield from self.run_attempt(number, attempt, f"{entry}.0.{layout.EXIT}")
            has_worked = True
            if self.cluster.fault("job killed", 0.08):
                self.end_attempt(KILLED)
                if self.has_neighbours:
                    continue
                return None
            self.end_attempt(FAILURE if self.cluster.fault("exit code", 0.1) else SUCCESS)
        return SUCCESS

    def leave_record(self, path, record):
        neighbours = "neighbours=yes\n" if self.has_neighbours else ""
        super().leave_record(path, f"worker={self.name}\n{neighbours}{record}")

    def _assigned_jobs(self):
        for line in re.split(r"^ *run_assigned ", self.script, flags=re.MULTILINE)[1:]:
            pack, member, job_script = line.split(" ", 2)
            yield f"{self.batch.root}/{pack}/{member}", job_script

    def _jobs_in_pool(self):
        """Goes through the packs, oldest first, and removes the notice of each when it is done."""
        pool = Path(self.batch.root, layout.POOLS, values_of("pool", self.script)[0])
        passed = set()
        while notices := set(pool.glob("*")) - passed:
            notice = min(notices)
            passed.add(notice)
            _, token, size, _ = notice.name.split("_")
            pack = layout.batch_directory(self.batch.root, token)
            for member in range(int(size)):
                yield f"{pack}/{member}", read(f"{pack}/{member}.{layout.JOB}")
            if notice.exists():
                notice.rmdir()


class WorkerWithSlots(Worker):
    """`run_slots` in `slots.sh`: several copies of a worker, which share its name and its disk."""

    slots = ()

    @property
    def attempts(self):
        return [slot.attempt for slot in self.slots if slot.attempt]

    def work(self):
        cluster, ending = self.cluster, SUCCESS
        self.has_neighbours = self.batch.request.slots.are_several
        self.slots = [copy(self) for _ in range(self.batch.request.slots.number)]
        programs = {slot: Worker.work(slot) for slot in self.slots}
        due = dict.fromkeys(self.slots, cluster.now)
        while due:
            slot = min(due, key=due.get)
            if due[slot] > cluster.now:
                yield due[slot] - cluster.now
            try:
                if slot.attempt and cluster.fault("slot died", 0.15):
                    slot.end_attempt(None)
                    programs[slot].close()
                due[slot] = cluster.now + next(programs[slot])
            except StopIteration as end:
                del due[slot]
                if end.value != SUCCESS and ending == SUCCESS:
                    ending = end.value
                    self.disk.write(self.claim(1), "")
        return ending

    def kill(self, record):
        for slot in self.slots:
            if slot.attempt:
                slot.end_attempt(record)
        super().kill(record)
