"""Logging in at real sites: their profiles, old clients, and tickets that run out."""

import os
from pathlib import Path

import pytest

from prefect_sweep.backends.environment import Environment
from prefect_sweep.backends.transport.routes import connection_to
from prefect_sweep.core.errors import SweepError
from prefect_sweep.core.spec.backend import SSH
from tests.harness import CONDOR, SLURM

pytestmark = pytest.mark.ssh

PROFILE = r"""
echo >>~/reads
export ODD=$'a b\n\'"$(x) \xe9' PATH=~/bin:$PATH
unset MAIL LOGNAME
declare -rx TMOUT=900
shopt -s extglob
greet() { case $1 in +([a-z])) echo "hello $1" ;; esac; }
export -f greet
umask 027
ulimit -Sn 321
set -eu
"""
SHOW = "env -0 | sort -z | grep -zv '^_='; umask; ulimit -Sa; ulimit -Ha; greet you"


@pytest.fixture
def connection(user, monkeypatch):
    """This process's connection to the testbed, behind the user's shims."""
    monkeypatch.setenv("PATH", str(user.directory / "shims"), prepend=os.pathsep)
    return connection_to(SSH(**user.go_remote()))


@pytest.fixture
def there(user):
    """A home of this test's own on the login node."""
    home = user.directory / "there"
    home.mkdir()
    (home / ".bash_profile").write_text(PROFILE)
    user.shim("ssh", f'real "${{@/#bash -s/HOME={home} bash -s}}"')
    return home


def bash(connection, script):
    return connection.run(["bash", "-O", "extglob", "-c", script], Environment({}))


def configure(user, line):
    config = Path(user.ssh["config"])
    config.write_text(f"{line}\n{config.read_text()}")


def test_the_profile_is_read_once_and_later_commands_get_the_same(user, there, connection):
    first, second, third = (bash(connection, SHOW).raw for _ in range(3))
    assert first == second == third
    for effect in (b"ODD=a b\n'\"$(x) \xe9\0", b"0027\n", b" 321\n", b"hello you\n"):
        assert effect in first
    assert b"LOGNAME" not in first
    assert (there / "reads").read_text() == "\n"
    user.hang_up()  # the next connection may reach another login node
    bash(connection, "true")
    assert (there / "reads").read_text() == "\n\n"


def test_a_profile_that_is_mended_after_a_command_was_not_found_counts(there, connection):
    with pytest.raises(SweepError, match="bash_profile"):
        connection.run(["tool"], Environment({}))
    (there / "tool").symlink_to("/bin/true")
    (there / ".bash_profile").write_text("PATH=~:$PATH")
    assert connection.run(["tool"], Environment({})).status == 0


def test_an_ssh_that_has_no_remote_command_works(user, connection):
    refusal = "echo 'command-line: line 0: Bad configuration option: remotecommand' >&2; exit 255"
    user.shim("ssh", f'case $* in *RemoteCommand*) {refusal} ;; esac; real "$@"')
    assert bash(connection, "echo well").stdout == "well\n"


def test_a_remote_command_of_the_users_is_set_aside(user, connection):
    configure(user, "RemoteCommand tmux attach")
    assert bash(connection, "echo well").stdout == "well\n"


def stale_on_first_connection(user, complaint):
    """A script that fails as long as the connection that first ran it is used."""
    first = user.directory / "first-connection"
    return (
        f'[ -e {first} ] || echo "$SSH_CONNECTION" >{first}\n'
        f'if [ "$SSH_CONNECTION" = "$(cat {first})" ]; then echo "{complaint}" >&2; exit 1; fi\n'
    )


@pytest.mark.full
@pytest.mark.condor
def test_a_sweep_goes_on_with_a_ticket_that_only_a_new_connection_brings(user):
    stale = stale_on_first_connection(user, "ERROR: Failed to process job credential requests")
    user.shim("condor_submit", f'{stale}real "$@"')
    backend = CONDOR | {"ssh": user.go_remote(), "max_outage": "100s"}
    user.sweep("run", user.spec(command=user.count, backend=backend))
    assert (user.executions(), len(user.calls("condor_submit"))) == ({1: 1}, 2)


def test_a_script_that_the_file_system_refuses_runs_again_on_a_new_connection(user, connection):
    stale = stale_on_first_connection(user, "mkdir: cannot create directory: Permission denied")
    with connection.call(f"{stale}cat", lambda file: file.write(b"fed")) as answer:
        assert answer.reply().stdout == "fed"


def test_only_a_complaint_about_credentials_renews_and_only_once_in_a_while(connection):
    def port_after(complaint):
        bash(connection, f"echo {complaint} >&2; exit 1")
        return bash(connection, "echo $SSH_CONNECTION").stdout

    first, second, *later = map(port_after, ["typo", "typo", "Ticket expired", "Ticket expired"])
    assert first == second != later[0] == later[1]


def test_a_connection_that_could_not_be_made_again_is_kept(user, connection):
    before = bash(connection, "echo $SSH_CONNECTION").stdout
    configure(user, "PubkeyAuthentication no")  # as if it had been opened with a second factor
    bash(connection, "echo Ticket expired >&2; exit 1")
    assert bash(connection, "echo $SSH_CONNECTION").stdout == before


@pytest.mark.full
@pytest.mark.slurm
def test_a_work_directory_that_closes_to_us_loses_no_job(user):
    backend = SLURM | {"ssh": user.go_remote(), "workdir": str(user.directory / "w"), "grace": "1s"}
    spec = user.spec(command=user.count, backend=backend)
    user.sweep("run", spec, "--detach")
    # Root may open anything, so the listing is done as somebody who may not.
    user.directory.chmod(0o700)
    user.shim(
        "ssh",
        """[[ $* == *'bash -s' ]] || { real "$@"; exit; }
        cat >"$here/script"
        if grep -qa '^list()' "$here/script"; then
            set -- "${@/#bash -s/setpriv --reuid=nobody bash -s}"
        fi
        real "$@" <"$here/script\"""",
    )
    assert "Permission denied" in user.sweep("run", spec, expect=1).stderr
    (user.directory / "shims/ssh").unlink()
    user.sweep("run", spec)
    assert (user.endings(), user.executions()) == ([("succeeded", None, 1)], {1: 1})
