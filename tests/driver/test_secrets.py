import json
import stat

import pytest

from tests.harness import SLURM, wait_until

ENV = {"K": {"env": "MY"}}
OLD, NEW = "old-token-1234567", "new-token-7654321"


def stored(user):
    return b"".join(path.read_bytes() for path in user.home.glob("store.db*")).decode("latin-1")


def everything(user, *calls):
    return stored(user) + "".join(call.stdout + call.stderr for call in calls)


def left_in_the_queue(user, backend=SLURM, **keys):
    """Submits a job with the old token, and waits until it has ended with no driver around."""
    user.env["MY"] = OLD
    keys = {"command": 'echo "refused $K" >&2; false', **keys, "backend": backend}
    user.sweep("run", user.spec(env=ENV, **keys), "--detach")
    wait_until(lambda: list(user.home.rglob("*.exit")) and not user.queued())
    return keys


def test_a_coloured_or_traced_secret_is_masked_in_the_store_and_by_logs(user):
    user.env["MY"] = "pa'ssw0rd-QRSTUV"
    command = 'echo "key=$K." | grep --color=always w0r >&2; set -x; false --password "$K"'
    run = user.sweep("run", user.spec(env=ENV, command=command), expect=1)
    logs = user.sweep("logs", "s", 1)
    assert "| key=***." in run.stderr
    assert "key=***." in logs.stdout
    assert "QRSTUV" not in everything(user, run, logs)
    assert "QRSTUV" in next(user.home.rglob("stderr.log")).read_text()


def test_a_secret_at_the_cut_of_an_exception_is_masked(user):
    user.env["MY"] = "s3cr3t-Hunter2-0123456789abcdefXYZ"
    source = "import os\ndef f(n): raise RuntimeError('x' * n + os.environ['K'])"
    (user.directory / "m.py").write_text(source)
    spec = user.spec(function="m:f", env=ENV, parameters={"n": [1465, 1481]})
    assert "s3cr" not in everything(user, user.sweep("run", spec, expect=1))
    assert [job["message"][-4:] for job in user.jobs()] == ["x***", "x***"]


@pytest.mark.full
def test_following_masks_a_secret_that_arrives_in_two_parts(user):
    user.env["MY"] = OLD
    command = f'printf "first\\nkey %s" "${{K:0:6}}"; {user.gate}; printf "%s end" "${{K:6}}"'
    run = user.start("run", user.spec(env=ENV, command=command))
    wait_until(lambda: user.states() == ["running"])
    follower = user.start("logs", "s", 1, "--follow")
    wait_until(lambda: "first" in follower.output())
    user.open_gate()
    user.finish(run)
    assert "first\nkey *** end" in user.finish(follower)


@pytest.mark.full
def test_a_single_jobs_log_is_masked(user):
    user.env["MY"] = OLD
    submit = "job", "submit", "--backend", "local", "--set", "env.K={env: MY}"
    assert user.sweep(*submit, "--", "printenv", "K").stdout.endswith("\n***\n")


@pytest.mark.slurm
@pytest.mark.parametrize("change", ["changed", "unset", "packed", "without a note"])
def test_no_excerpt_is_kept_of_a_job_whose_secret_is_not_known(user, change):
    left_in_the_queue(user, SLURM | {"workers": 1} if change == "packed" else SLURM)
    user.env["MY"] = NEW
    if change == "unset":
        del user.env["MY"]
    if change == "without a note":  # as release 0.1 submitted it
        next(user.home.rglob("fingerprints.json")).unlink()
    early = user.sweep("logs", "s", 1)
    step = user.sweep("advance", expect=None)
    assert OLD not in everything(user, early, step, user.sweep("logs", "s", 1))
    [(message, tail, directory)] = user.query("SELECT message, log_tail, directory FROM attempts")
    assert message == "`command` exited with status 1"
    assert tail.endswith(f"the logs are in {directory})")
    assert f"The file is {directory}/stderr.log" in early.stderr


@pytest.mark.slurm
@pytest.mark.full
def test_a_secret_that_an_edit_removed_is_still_masked(user):
    keys = left_in_the_queue(user)
    run = user.sweep("run", user.spec(**keys), expect=1)
    assert "| refused ***" in run.stderr
    assert OLD not in everything(user, run)


@pytest.mark.full
def test_results_are_read_again_without_the_secret_and_still_do_not_hold_it(user):
    user.env |= {"MY": "hunter2", "PIN": "4711"}
    source = (
        "import os\n"
        "def f(): return {'val_loss': 0.5, os.environ['K']: 1, 'pin': int(os.environ['P'])}"
    )
    (user.directory / "m.py").write_text(source)
    user.sweep("run", user.spec(function="m:f", env=ENV | {"P": {"env": "PIN"}}))
    del user.env["MY"], user.env["PIN"]
    again = user.sweep("retry", "s", "--reprocess")
    metrics = user.results()[0]["metrics"]
    assert metrics["val_loss"]["samples"] == [0.5]
    assert "pin" not in metrics
    assert "hunter2" not in everything(user, again)


def test_a_fingerprint_depends_on_a_private_key(user):
    user.env["MY"] = "weak"
    notes = []
    for name in "ab":
        user.sweep("run", user.spec(name, env=ENV, command="true"))
        notes += [json.loads(p.read_text()) for p in user.home.glob(f"jobs/{name}/**/finger*.json")]
        assert stat.S_IMODE((user.home / "fingerprint.key").stat().st_mode) == 0o600
        (user.home / "fingerprint.key").unlink()
    assert len({note["secrets"][0]["text"] for note in notes}) == 2


@pytest.mark.slurm
@pytest.mark.full
def test_a_schedulers_refusal_is_masked(user):
    user.env["MY"] = OLD
    user.shim("sbatch", 'echo "sbatch: error: Invalid account for $K" >&2; exit 1')
    run = user.sweep("run", user.spec(env=ENV, command="true", backend=SLURM), expect=1)
    assert "Invalid account for ***" in run.stderr
    assert OLD not in everything(user, run)


@pytest.mark.backends("local", full="")
def test_a_secret_reaches_the_job_byte_for_byte(user, backend):
    user.env["MY"] = ' {"key": "a\\nb"}\n\'$HOME\' é %s `id`\r\n\n'
    arrived = user.directory / "arrived"
    user.sweep("run", user.spec(env=ENV, command=f'printf %s "$K" > {arrived}', backend=backend))
    assert arrived.read_bytes() == user.env["MY"].encode()
