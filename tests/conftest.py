import os
import re
import secrets
import shutil
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from hypothesis import settings

from prefect_sweep.backends import registry
from tests.harness import BIN, CONDOR, RAY, ROOT, SLURM, User, wait_until
from tests.ports import free_ports

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


RELEASE = "cda2f8b"
NEED_TESTBED = {"slurm", "postgres", "condor", "ray", "ssh", "xrootd"}
BACKENDS = {
    "local": {"type": "local", "slots": 8},
    "slurm": SLURM,
    "condor": CONDOR,
    "condor-shared": CONDOR | {"shared_filesystem": True},
    "ray": RAY,
    "ray-tasks": RAY | {"mode": "tasks"},
    "slurm-ssh": SLURM,
    "condor-ssh": CONDOR,
    "condor-shared-ssh": CONDOR | {"shared_filesystem": True},
}


def pytest_runtest_setup(item):
    if not os.environ.get("TESTBED") and NEED_TESTBED & {m.name for m in item.iter_markers()}:
        leave = pytest.fail if os.environ.get("CI") else pytest.skip
        leave("needs the testbed, which `make test` starts as root on Debian")


def pytest_generate_tests(metafunc):
    """A test's `backends` mark names those for every commit.

    The rest, or those of them that match its `full`, are for `make test-full`.
    """
    if "backend" not in metafunc.fixturenames:
        return
    mark = metafunc.definition.get_closest_marker("backends") or pytest.mark.backends.mark
    quick = mark.args or ("local", "slurm", "condor")
    cases = []
    for name in [*BACKENDS, *(name for name in quick if name not in BACKENDS)]:
        marks = list(NEED_TESTBED & set(name.split("-")))
        if name not in quick:
            marks.append("full")
        if name in quick or re.search(mark.kwargs.get("full", ""), name):
            cases.append(pytest.param(name, marks=[getattr(pytest.mark, m) for m in marks]))
    metafunc.parametrize("backend", cases, indirect=True)


@pytest.fixture(scope="session", autouse=True)
def _spare_the_real_home(tmp_path_factory):
    """A test that opens the default store, in this process, must not get the developer's."""
    os.environ["PREFECT_SWEEP_HOME"] = str(tmp_path_factory.mktemp("default") / "home")


@pytest.fixture
def user(tmp_path):
    user = User(tmp_path)
    yield user
    user.clean_up()


@pytest.fixture
def backend(request, user, monkeypatch):
    if request.param == "spool":  # only for tests that ask for it, and run in this process
        monkeypatch.setitem(registry.BACKENDS, "spool", "tests.backends.spool")
        return {"type": "spool", "poll_interval": 0.05}
    config = dict(BACKENDS[request.param])
    return config | {"ssh": user.go_remote()} if "ssh" in request.param else config


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def store_url(request, tmp_path):
    return f"sqlite:///{tmp_path}/other.db" if request.param == "sqlite" else _new_database()


@pytest.fixture
def postgres_url():
    return _new_database()


def _new_database():
    import psycopg

    server, name = os.environ["TESTBED_POSTGRES"], f"store_{secrets.token_hex(6)}"
    with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return f"{server}/{name}"


@pytest.fixture
def own_slurm(user):
    """A cluster without accounting, for this test alone to disturb."""
    with own_testbed("slurm") as directory:
        user.env["SLURM_CONF"] = str(directory / "slurm.conf")
        yield directory


@pytest.fixture
def accounted_slurm(user):
    with own_testbed("slurm", accounting=True) as directory:
        user.env["SLURM_CONF"] = str(directory / "slurm.conf")
        yield directory


@pytest.fixture
def own_condor(user):
    with own_testbed("condor") as directory:
        user.env["CONDOR_CONFIG"] = str(directory / "condor_config")
        yield directory


@pytest.fixture
def own_ray(user):
    """A head for this test alone. Calling this restarts it, with the same address and token."""
    port = free_ports()
    with own_testbed("ray", port) as directory:
        user.env["RAY_AUTH_TOKEN_PATH"] = str(directory / "token")
        user.env["RAY_API_SERVER_ADDRESS"] = f"http://127.0.0.1:{port + 6}"

        def restart():
            env = os.environ | {"PORT": str(port), "RAY_TOKEN": (directory / "token").read_text()}
            for action in (["down", directory.parent], ["up", directory.parent, "ray"]):
                subprocess.run([ROOT / "tests" / "testbed", *action], env=env, check=True)

        yield restart


@contextmanager
def own_testbed(service, port=None, accounting=False):
    directory = Path(tempfile.mkdtemp(prefix="sweep-bed.", dir="/tmp"))
    testbed = ROOT / "tests" / "testbed"
    env = os.environ | {"ACCOUNTING": str(int(accounting)), "PORT": str(port or free_ports())}
    try:
        subprocess.run([testbed, "up", directory, service], env=env, check=True)
        yield directory / service
    finally:
        subprocess.run([testbed, "down", directory], check=True)
        shutil.rmtree(directory)


class PrefectServer:
    def __init__(self, directory):
        self.admin = User(directory)
        port = free_ports(1)
        self.url = f"http://127.0.0.1:{port}/api"
        self.admin.env["PREFECT_API_URL"] = self.url
        self.process = self.admin.spawn(
            sys.executable,
            *("-m", "uvicorn", "--factory", "prefect.server.api.server:create_app"),
            *("--host", "127.0.0.1", "--port", port, "--log-level", "warning"),
        )
        wait_until(self._healthy, 240)

    def _healthy(self):
        assert self.process.poll() is None, self.process.output()
        try:
            return httpx.get(f"{self.url}/health").is_success
        except httpx.TransportError:
            return False

    def post(self, path, **body):
        return httpx.post(f"{self.url}/{path}", json=body, timeout=60).raise_for_status().json()

    def flow_runs(self, name):
        """Those with this name, whatever numbers of runs they have got since."""
        found = self.post("flow_runs/filter", flow_runs={"name": {"like_": name.split(",")[0]}})
        return [run for run in found if re.sub(r" \(run \d+\)", "", run["name"]) == name]

    def logs(self, flow_run, until):
        """A flow run's logs, and those of its tasks, once one of them holds the text `until`."""

        def arrived():
            logs = self.of_flow_run("logs", flow_run)
            return any(until in log["message"] for log in logs) and logs

        return wait_until(arrived)

    def of_flow_run(self, kind, flow_run):
        return self.post(f"{kind}/filter", **{kind: {"flow_run_id": {"any_": [flow_run["id"]]}}})

    def ended_tasks(self, flow_run, count):
        """The server records task runs some time after they happen."""

        def recorded():
            tasks = self.of_flow_run("task_runs", flow_run)
            final = [t for t in tasks if t["state_type"] in ("COMPLETED", "FAILED", "CANCELLED")]
            return len(final) >= count and len(final) == len(tasks) and tasks

        return sorted(wait_until(recorded), key=lambda task: task["start_time"])

    def cancel(self, flow_run):
        """What the UI's Cancel button sends."""
        self.post(f"flow_runs/{flow_run['id']}/set_state", state={"type": "CANCELLING"})

    def deploy(self):
        prefect = BIN / "prefect"
        self.admin.call(
            prefect, "work-pool", "create", "sweeps", "--type", "process", "--overwrite"
        )
        self.admin.call(prefect, "--no-prompt", "deploy", "--all", cwd=ROOT)


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    server = PrefectServer(tmp_path_factory.mktemp("prefect"))
    yield server
    server.admin.clean_up()


@pytest.fixture
def server(shared_server, user):
    user.env["PREFECT_API_URL"] = shared_server.url
    return shared_server


@pytest.fixture
def own_server(user):
    server = PrefectServer(user.directory / "server")
    user.env["PREFECT_API_URL"] = server.url
    yield server
    server.admin.clean_up()


@pytest.fixture(scope="session")
def released_source(tmp_path_factory):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs a clone whose history holds the release {RELEASE}")
    directory = tmp_path_factory.mktemp("release")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=directory, check=True)
    return directory


@pytest.fixture
def released(user, released_source):
    """Runs Python with the release in place of this tree."""
    site = user.env["PYTHONPATH"] = str(user.directory / "site")

    def python(*arguments, expect=0):
        env = user.env | {"PYTHONPATH": f"{released_source}:{site}"}
        return user.call(sys.executable, *arguments, env=env, expect=expect).stdout

    assert str(released_source) in python("-c", "import prefect_sweep as p; print(p.__file__)")
    return python
