"""Sweeps from a laptop: the cluster's daemons cannot see the home that these tests run in."""

import io
import os
import re
import tarfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from prefect_sweep.backends.environment import Environment
from prefect_sweep.backends.transport import ssh
from prefect_sweep.backends.transport.routes import transport_to
from prefect_sweep.core.spec.backend import SSH
from prefect_sweep.node.archive import unpack
from tests.harness import ROOT, SLURM, wait_until
from tests.ports import free_ports

pytestmark = [pytest.mark.ssh, pytest.mark.slurm]
BOTH = pytest.mark.backends("slurm-ssh", full="ssh")


class Sshd:
    """A server for one test to disturb. It logs every session."""

    def __init__(self, user):
        self.user, self.port = user, free_ports(1)
        self.config = user.directory / "sshd_config"
        shared = Path(os.environ["TESTBED"], "ssh", "sshd_config").read_text()
        self.config.write_text(
            re.sub(r":\d+\n", f":{self.port}\nLogLevel VERBOSE\n", shared, count=1)
        )
        user.go_remote(self.port)

    def start(self):
        blind = ROOT / "tests" / "testbed", "blind", os.environ["TESTBED"]
        self.process = self.user.spawn(*blind, "/usr/sbin/sshd", "-D", "-e", "-f", self.config)
        wait_until(lambda: "Server listening" in self.process.output())
        return self

    def kill(self):
        server = psutil.Process(self.process.pid)
        for process in [server, *server.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def count(self, words):
        return self.process.output().count(words)


@pytest.fixture
def remote(user):
    return SLURM | {"ssh": user.go_remote()}


def test_the_cluster_cannot_see_the_laptop(user, remote):
    (user.home / "file").touch()
    user.call("ssh", "-F", user.ssh["config"], "login", "test", "-e", user.home / "file", expect=1)
    user.sweep("run", user.spec(command=f"test ! -e {user.home}/file", backend=remote))
    assert Path(user.jobs()[0]["directory"]).is_relative_to(user.home)


@BOTH
def test_sshd_is_killed_and_restarted_during_a_sweep(user, backend):
    sshd = Sshd(user).start()
    spec = user.spec(
        parameters={"n": list(range(100))},
        command=f"{user.count}; [ {{{{ n }}}} -lt 30 ] || {user.gate}; echo {{{{ n }}}}",
        metrics={"m": r"\d+"},
        backend=backend | {"max_jobs": 40},
    )
    process = user.start("run", spec)
    wait_until(lambda: len(user.executions()) > 30)
    sshd.kill()
    user.open_gate()
    wait_until(lambda: "No job's state changes" in process.output())
    sshd.start()
    user.finish(process)
    assert user.executions() == dict.fromkeys(range(1, 101), 1)
    assert [point["metrics"]["m"]["samples"] for point in user.results()] == [
        [n] for n in range(100)
    ]
    assert sshd.count("Accepted publickey") == 1


@pytest.mark.full
def test_round_trips_do_not_grow_with_the_jobs_and_inputs_go_up_once(user, remote):
    sshd = Sshd(user).start()
    (user.directory / "input").write_text("data")
    user.shim(
        "tar", 'if [ "$1" = -x ]; then tee -a "$here/uploads" | real "$@"; else real "$@"; fi'
    )
    # Files are moved without the profile, and so without its shims.
    sshd.kill()
    sshd.config.write_text(
        sshd.config.read_text().replace(" PATH=", f" PATH={user.directory}/shims:")
    )
    sshd.start()
    spec = user.spec(
        parameters={"cpus": [1, 2]},
        inputs=["input"],
        command="cat input; exit $((SWEEP_REPEAT % 2))",
        resources={"cpus": "{{ cpus }}"},
        repeats=30,
        backend=remote,
    )
    user.sweep("run", spec, "--detach")
    wait_until(lambda: not user.queued())
    before = sshd.count("Starting session")
    user.sweep("advance")
    assert sorted(user.states()) == ["failed"] * 30 + ["succeeded"] * 30
    assert sshd.count("Starting session") - before <= 6
    user.sweep("retry", "s", 1, expect=1)
    assert len(re.findall(rb"inputs/\w+/input\0", (user.directory / "uploads").read_bytes())) == 1


@BOTH
@pytest.mark.full
def test_logs_are_followed_and_jobs_cancelled_with_no_driver(user, backend):
    spec = user.spec(command=f"echo early; {user.gate}; echo late", repeats=2, backend=backend)
    user.sweep("run", spec, "--detach")
    follower = user.start("logs", "s", 1, "--follow")
    wait_until(lambda: "early" in follower.output())
    user.hang_up()
    user.sweep("cancel", "s", 2)
    wait_until(lambda: len(user.queued()) == 1)
    user.open_gate()
    assert re.search("early\n(.*\n)*late\n", user.finish(follower))
    user.sweep("run", spec, expect=1)
    assert user.states() == ["succeeded", "cancelled"]


def test_large_files_stay_on_the_cluster_but_are_measured(user, remote):
    keys = {
        "command": f"{user.count}; seq 300000 | tee big 'counted too' && echo > small",
        "validate": "ln -s small link",
        "outputs": ["bi*"],
        "metrics": {"a": r"\d+", "b": {"regex": r"\d+", "file": "counted too"}},
        "backend": remote | {"fetch_limit": "1MB", "workdir": "$SCRATCH/large files"},
    }
    user.sweep("run", user.spec(**keys))
    [job] = user.jobs()
    assert (job["metrics"]["a"], job["metrics"]["b"]) == (300000, 300000)
    assert sorted(os.listdir(job["directory"])) == ["counted too", "link", "small"]
    assert Path(job["directory"], "../elsewhere.txt").read_text() == "big\n"
    [(there,)] = user.query("SELECT remote FROM runs")
    assert "/ssh/home/scratch/large files/s/" in there
    assert Path(there, "jobs/0/1/attempt-1/work/big").exists()
    user.sweep("retry", "s", "--reprocess")
    assert user.executions() == {1: 1}
    user.sweep("delete", "s", "--yes")
    assert not Path(there).exists()


def test_a_linked_input_is_one_on_the_cluster(user, remote):
    spec = user.spec(
        inputs=[{"path": "~/.profile", "link": True}],
        command="grep SCRATCH .profile",
        backend=remote,
    )
    user.sweep("run", spec)
    spec = user.spec(
        "t", inputs=[{"path": str(user.home), "link": True}], command="x", backend=remote
    )
    assert "does not exist on login" in user.sweep("run", spec, expect=2).stderr


def test_a_file_that_the_login_node_sees_late_is_fetched(user, remote):
    command = 'echo 5 > real; echo "$PWD" > ' + str(user.directory / "where")
    spec = user.spec(
        command=command, metrics={"m": {"regex": r"\d", "file": "late"}}, backend=remote
    )
    process = user.start("run", spec)
    wait_until(lambda: user.query("SELECT 1 FROM attempts WHERE awaited_since IS NOT NULL"))
    Path((user.directory / "where").read_text().strip(), "late").write_text("7")
    user.finish(process)
    assert user.jobs()[0]["metrics"]["m"] == 7


def test_an_unknown_host_key_is_refused_whatever_the_configuration_says(user, remote):
    config = Path(user.ssh["config"])
    config.write_text(
        f"StrictHostKeyChecking no\nUserKnownHostsFile /dev/null\n{config.read_text()}"
    )
    spec = user.spec(command="true", backend=remote)
    said = " ".join(user.sweep("run", spec, expect=1).stderr.split())
    for cause in ("key is unknown", "`StrictHostKeyChecking no`", "`UserKnownHostsFile /dev/null`"):
        assert cause in said
    assert "sbatch" in user.sweep("run", spec, "--dry-run").stdout.lower()
    config.write_text(f"StrictHostKeyChecking accept-new\n{config.read_text()}")  # as advised
    assert transport_to(SSH(**user.ssh)).run(["true"], Environment({})).status == 0


def test_a_password_is_never_asked_for_but_a_connection_opened_by_hand_is_used(user, remote):
    sshd = Sshd(user)
    sshd.config.write_text(f"PasswordAuthentication yes\n{sshd.config.read_text()}")
    sshd.start()
    config = Path(user.ssh["config"])
    config.write_text(f"PubkeyAuthentication no\n{config.read_text()}")
    user.shim("askpass", "sleep 600")
    user.env |= {"SSH_ASKPASS": "askpass", "SSH_ASKPASS_REQUIRE": "force"}
    spec = user.spec(command="true", backend=remote)
    said = user.sweep("run", spec, expect=1).stderr
    assert user.calls("askpass") == []
    by_hand = said.partition("yourself: ssh")[2].strip()
    user.call("sh", "-c", f"ssh -oPubkeyAuthentication=yes {by_hand} >/dev/null 2>&1")
    user.sweep("run", spec)


def test_a_work_directory_that_cannot_be_written_gives_one_error_and_loses_nothing(user, remote):
    spec = user.spec(command=user.count, backend=remote | {"workdir": str(user.home / "x")})
    assert "cannot use the work directory on login" in user.sweep("run", spec, expect=1).stderr
    user.sweep("run", user.spec(command=user.count, backend=remote))
    assert user.endings() == [("succeeded", None, 1)]


def test_an_archive_cannot_write_outside_what_was_asked_for(tmp_path):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, target in {"jobs/1/up": "../../..", "jobs/1/abs": str(tmp_path)}.items():
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, target
            archive.addfile(link)
        for name in (
            "jobs/1/up/a",
            "jobs/1/abs/b",
            "jobs/1/../../../c",
            "jobs/2/d",
            f"{tmp_path}/e",
        ):
            archive.addfile(tarfile.TarInfo(name), io.BytesIO())
    packed.seek(0)
    unpack(packed, tmp_path / "root", ["jobs/1"])
    written = {str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*") if path.is_file()}
    assert written == {"root/jobs/1/up/a", "root/jobs/1/abs/b"}


def test_files_that_a_cleaner_has_removed_from_the_cluster_are_sent_again(user, remote):
    (user.directory / "data").mkdir()
    for name in "abc":
        (user.directory / "data" / name).write_text(name)
    scratch = user.directory / "scratch"
    # The first job plays the cleaner while the driver runs, and the test does between two runs.
    clean = f"rm -f {scratch}/s/*/inputs/*/data/a {scratch}/s/*/wrapper-*/runtime.sh"
    spec = user.spec(
        inputs=["data"],
        command=f"cat data/* > seen; {clean}",
        repeats=2,
        retries=0,
        backend=remote | {"workdir": str(scratch), "max_jobs": 1},
    )
    user.sweep("run", spec)
    user.sweep("run", spec, "--set", "repeats=3")
    assert [Path(job["directory"], "seen").read_text() for job in user.jobs()] == ["abc"] * 3
    assert user.endings() == [("succeeded", None, 1)] * 3


def test_a_new_home_on_the_cluster_is_private(user, remote):
    (user.directory / "there").mkdir()
    # Without this, a login finds the host's own Slurm and not the testbed's.
    (user.directory / "there/.profile").write_text(f"PATH={os.environ['TESTBED']}/bin:$PATH")
    user.shim("ssh", f'real "${{@/#bash -s/HOME={user.directory}/there bash -s}}"')
    user.sweep("run", user.spec(command="true", backend=remote))
    assert (user.directory / "there/.prefect-sweep").stat().st_mode & 0o777 == 0o700


def test_a_reply_that_is_cut_anywhere_before_its_last_digit_is_no_answer(tmp_path):
    whole = b"banner\nMARK\nhello\nMARK 001"
    for length in range(len(whole) + 1):
        (tmp_path / "reply").write_bytes(whole[:length])
        with (tmp_path / "reply").open("rb") as reply:
            assert ssh._frame(reply, b"MARK") == ((12, 6, 1) if length == len(whole) else None)


@pytest.mark.parametrize(("kept", "seen"), [((), "-"), (("SITE_B",), "-2")])
def test_a_command_over_ssh_loses_the_variables_that_are_dropped(user, kept, seen):
    environment = Environment({}, {"SITE_A": "1", "SITE_B": "2"}, dropped=("SITE_",), kept=kept)
    transport = transport_to(SSH(**user.go_remote()))
    assert transport.run(["sh", "-c", "echo $SITE_A-$SITE_B"], environment).stdout.strip() == seen
