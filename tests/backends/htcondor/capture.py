"""Saves real replies of the testbed's HTCondor in `captured/`, for `test_captured.py`.

DEBIAN_SUITE=unstable python -m tests.backends.htcondor.capture
"""

import json
import re
from pathlib import Path

from prefect_sweep.backends.htcondor.replies import QUEUE_ATTRIBUTES
from tests.conftest import own_testbed
from tests.harness import User, wait_until

TOKEN = "sweep-0123456789abcdef"
JOB = f'executable = /bin/sleep\narguments = 600\n+SweepToken = "{TOKEN}"\n'
MISTAKES = (
    *("requirements = a >", "universe = vanila", "request_memory = 3 apples", "a b c"),
    *("notification = x", "priority = high", "kill_sig = SIGFOO", "accounting_group = a b"),
    *('environment = "a=b', "hold = perhaps", "concurrency_limits = a$"),
    *("+Forbidden = true", "universe = docker"),
)
SITE = """MAX_JOBS_PER_SUBMISSION = 2
SUBMIT_REQUIREMENT_NAMES = Allowed
SUBMIT_REQUIREMENT_Allowed = Forbidden =!= true
"""


class Recorder:
    def __init__(self, pool):
        self.pool, self.replies = pool, {}
        self.user = User(pool.parent / "user")
        self.user.env["CONDOR_CONFIG"] = str(pool / "condor_config")
        self.user.env["PATH"] = f"{pool.parent}/bin:{self.user.env['PATH']}"

    def run(self, *command, save=None, text="", **settings):
        env = self.user.env | {f"_condor_{name}": value for name, value in settings.items()}
        done = self.user.call(*command, expect=None, input=text, env=env)
        if save:
            self.replies[save] = [done.returncode, done.stdout, done.stderr]
        return done.stdout

    def submit(self, line, count=1, **options):
        text = f"{JOB}{line}\nqueue {count}\n"
        return self.run("condor_submit", "-terse", text=text, **options).partition(".")[0]

    def configure(self, text, mark):
        with (self.pool / "condor_config").open("a") as file:
            file.write(f"{text}\nMARK = {mark}\n")
        self.run("condor_reconfig", "-schedd")
        wait_until(lambda: mark in self.run("condor_config_val", "-schedd", "MARK"))


def refusals(pool):
    for line in MISTAKES:
        pool.submit(line, save=f"Rejected: {line}")
    pool.submit("", 3, save="TooLarge: the schedd's limit")
    pool.submit("", 2, save="TooLarge: the client's limit", SUBMIT_MAX_PROCS_IN_CLUSTER="1")
    pool.submit("", save="Paused: no ticket", SEC_CREDENTIAL_PRODUCER="/bin/false")
    pool.submit("", save="Paused: no credd", SEC_CREDENTIAL_PRODUCER="/bin/date")
    pool.submit("x509userproxy = /absent", save="Paused: no proxy")
    pool.submit("", save="Paused: no method", SEC_CLIENT_AUTHENTICATION_METHODS="PASSWORD")


def jobs(pool):
    query = "-json", "-attributes", ",".join(QUEUE_ATTRIBUTES)
    pool.run("condor_q", *query, save="empty queue")
    pool.run("condor_rm", "-totals", "-constraint", "false", save="done: empty queue")
    unfit = pool.submit('requirements = OpSys == "PLAN9"', save="accepted")
    held = pool.submit("hold = true")
    factory = pool.submit("log = events.log\nmax_materialize = 2", 4)
    log = pool.user.directory / "events.log"
    wait_until(lambda: log.exists() and log.read_text().count("Job executing") == 2)
    pool.run("condor_q", "-better-analyze", f"{unfit}.0", save="analysis: no match")
    fits = pool.submit("concurrency_limits = none:99999999")
    pool.run("condor_q", "-better-analyze", f"{fits}.0", save="analysis: a match")
    pool.run("condor_rm", "-totals", "-constraint", f"ClusterId == {fits}", save="done: removed")
    pool.run("condor_hold", "-reason", "a réason", f"{factory}.0")
    wait_until(lambda: "Job was held" in log.read_text())
    pool.run("condor_q", unfit, held, factory, *query, save="queue")
    pool.run("condor_q", "-factory", *query, save="factory")
    pool.run("cat", log, save="log: materialising")
    pool.run("condor_rm", "-reason", "For the beam test", factory)
    wait_until(lambda: "Cluster removed" in log.read_text())
    pool.run("cat", log, save="log: removed")
    for program in ("condor_rm", "condor_release"):
        pool.run(program, "-totals", "-constraint", "false", save=f"done: {program} finds none")
    pool.configure("SCHEDD.DENY_WRITE = *", "denied")
    for program in ("condor_rm", "condor_release"):
        pool.run(program, "-totals", "-constraint", "true", save=f"denied: {program}")


if __name__ == "__main__":
    with own_testbed("condor") as directory:
        recorder = Recorder(directory)
        recorder.configure(SITE, "site")
        refusals(recorder)
        jobs(recorder)
        version = re.search(r"[0-9]+\.[0-9]+", recorder.run("condor_version"))[0]
    text = json.dumps(recorder.replies, indent=1).replace(str(directory.parent), "/site")
    Path(__file__).with_name("captured").joinpath(f"{version}.json").write_text(f"{text}\n")
