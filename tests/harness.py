"""Runs the product as a user does, each test in a home of its own."""

import json
import os
import re
import shlex
import shutil
import signal
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import yaml

from prefect_sweep.backends.ray.access import open_api
from prefect_sweep.backends.ray.values import FINAL
from prefect_sweep.backends.transport.routes import connection_to
from prefect_sweep.core.spec.backend import SSH
from tests import forked

ROOT = Path(__file__).parent.parent
BIN = Path(sys.executable).parent
FULL = bool(os.environ.get("SWEEP_TEST_FULL"))
SLURM = {"type": "slurm", "poll_interval": 0.5}
RAY = {"type": "ray", "poll_interval": 0.5}
CONDOR = {"type": "htcondor", "poll_interval": 0.5}
_READ_AT_START = ("PYTHONPATH", "PYTHONUNBUFFERED", "LC_ALL", "TZ")


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still not so after {seconds}s: {condition}"
        time.sleep(0.05)
    return result


def _default_signals():
    """A test run in the background ignores these, and its children would inherit that."""
    for number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)


class User:
    def __init__(self, directory):
        self.directory = directory
        self.home = directory / "home"
        self.tally = directory / "tally"
        self.tally.mkdir(parents=True)
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")} | {
            "PATH": f"{directory}/shims:{BIN}:{os.environ['PATH']}",
            "PREFECT_SWEEP_HOME": str(self.home),
            "PREFECT_HOME": str(directory / "prefect"),
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "180",
            "DO_NOT_TRACK": "1",
        }
        self.started = []
        self.ssh = None
        # Each job notes that it ran, so that the count of executions does not rest on the store.
        self.count = f'echo "$SWEEP_ATTEMPT" >> {shlex.quote(str(self.tally))}/"$SWEEP_JOB_ID"'
        self.gate = f"until [ -e {shlex.quote(str(directory))}/open ]; do sleep 0.2; done"

    def leave_cluster(self):
        """Moves to a home that no daemon of the testbed can see."""
        self.home = Path(tempfile.mkdtemp(dir=Path(os.environ["TESTBED"], "laptop")))
        self.env["PREFECT_SWEEP_HOME"] = str(self.home)

    def go_remote(self, port=None):
        """Returns a backend's `ssh`."""
        self.leave_cluster()
        config = Path(os.environ["TESTBED_SSH_CONFIG"]).read_text()
        known = f"[127.0.0.1]:{re.search(r'Port (.*)', config)[1]}"
        self.ssh = {"host": "login", "config": str(self.directory / "ssh_config")}
        config = f"HostKeyAlias {known}\nSetEnv TESTBED_SHIMS={self.directory}/shims\n{config}"
        if port:
            config = f"Port {port}\n{config}"
        Path(self.ssh["config"]).write_text(config)
        return self.ssh

    def open_gate(self):
        (self.directory / "open").touch()

    def executions(self):
        return {int(file.name): len(file.read_text().split()) for file in self.tally.iterdir()}

    def spec(self, name="s", **keys):
        path = self.directory / f"{name}.yaml"
        path.write_text(yaml.safe_dump(keys, sort_keys=False))
        return path

    def call(self, *command, expect=0, **options):
        options = {"env": self.env, "cwd": self.directory, "input": "", "timeout": 400} | options
        done = subprocess.run([*map(str, command)], capture_output=True, text=True, **options)
        assert expect in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        return done

    def sweep(self, *arguments, expect=0, **options):
        if options or any(self.env.get(name) != os.environ.get(name) for name in _READ_AT_START):
            done = self.call(BIN / "prefect-sweep", *arguments, expect=None, **options)
        else:
            done = forked.run([*map(str, arguments)], self.env, self.directory, 400)
        assert expect in (None, done.returncode), (done.returncode, done.stdout, done.stderr)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def spawn(self, *command):
        log = self.directory / f"process-{len(self.started)}.log"
        with log.open("w") as file:
            process = subprocess.Popen(
                [*map(str, command)],
                env=self.env,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
                preexec_fn=_default_signals,
            )
        process.output = log.read_text
        self.started.append(process)
        return process

    def start(self, *arguments):
        return self.spawn(BIN / "prefect-sweep", *arguments)

    def finish(self, process, expect=0):
        assert process.wait(400) == expect, process.output()
        return process.output()

    def script(self, source):
        path = self.directory / "script.py"
        path.write_text(source)
        return sys.executable, path

    def status(self, name="s", *arguments):
        return json.loads(self.sweep("status", name, "--json", *arguments).stdout)

    def jobs(self, name="s"):
        return self.status(name)["jobs"]

    def endings(self, name="s"):
        return [(job["state"], job["cause"], job["attempts"]) for job in self.jobs(name)]

    def results(self, name="s", *arguments):
        return json.loads(self.sweep("results", name, "--format", "json", *arguments).stdout)

    def query(self, sql):
        """Rows of the store, or none while it is still being made. A wrong query raises."""
        path = self.home / "store.db"
        if not path.exists():
            return []
        with closing(sqlite3.connect(f"file:{path}?mode=rw", uri=True, timeout=120)) as store:
            # A new store's tables are all made in one transaction.
            if not store.execute("SELECT 1 FROM sqlite_master").fetchall():
                return []
            return store.execute(sql).fetchall()

    def states(self):
        return [state for (state,) in self.query("SELECT state FROM jobs ORDER BY id")]

    def native_ids(self):
        return [i for (i,) in self.query("SELECT native_id FROM attempts ORDER BY job_id") if i]

    def queued(self):
        """The ids of what the schedulers hold of this user's sweeps."""
        listing = shutil.which("squeue"), "--array", "--noheader", "--format=%j %i"
        if self.query("SELECT 1 FROM runs WHERE target LIKE 'htcondor%'"):
            job = 'strcat(ClusterId, ".", ProcId)'
            listing = shutil.which("condor_q"), "-af", "SweepToken", job
        lines = self.call(*listing).stdout
        if self.query("SELECT 1 FROM runs WHERE target = 'ray'"):
            lines = "\n".join(f"{j.id} {j.id}" for j in open_api().jobs() if j.status not in FINAL)
        tokens = {token for (token,) in self.query("SELECT token FROM batches")}
        jobs = [line.split() for line in lines.splitlines()]
        return [job[1] for job in jobs if job[0].rpartition(".")[2] in tokens]

    def shim(self, program, body):
        """Puts a script in front of a real command, which it can call as `real`."""
        path = self.directory / "shims" / program
        path.parent.mkdir(exist_ok=True)
        path.write_text(
            "#!/bin/bash\n"
            f"here={shlex.quote(str(self.directory))}\n"
            f'echo "$*" >> "$here/{program}.calls"\n'
            f'real() {{ {shutil.which(program)} "$@"; }}\n'
            f'first() {{ mkdir "$here/{program}.first" 2>/dev/null; }}\n'
            f"{body}\n"
        )
        path.chmod(0o755)

    def calls(self, program):
        path = self.directory / f"{program}.calls"
        return path.read_text().splitlines() if path.exists() else []

    def clean_up(self):
        self.open_gate()
        for process in self.started:
            process.terminate()
        for process in self.started:
            try:
                process.wait(15)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
        if self.ssh:
            self.hang_up()

    def hang_up(self):
        """Closes the shared connection."""
        command = connection_to(SSH(**self.ssh)).login.command({})
        subprocess.run([command[0], "-O", "exit", *command[1:]], capture_output=True)
