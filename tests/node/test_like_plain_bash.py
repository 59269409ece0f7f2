"""Made-up environments, setup lines and commands give what a plain bash script gives."""

import difflib
import os
import random
import re
import subprocess

import pytest

from prefect_sweep.node import layout, script_files
from tests.harness import FULL
from tests.node.on_node import BARE, node_bash, recipe, run

pytestmark = pytest.mark.usefixtures("bash")

# Every word of our scripts that could be a variable's name, but for bash's own and the job's.
OUR_WORDS = sorted(
    word
    for word in set(re.findall(r"\b([A-Za-z_]\w*)\+?=", script_files.for_jobs()[layout.RUNTIME]))
    if not re.match("SWEEP_|SLURM_|_sweep_[0-9a-f]{8}_|PATH$|PWD$|SECONDS$|LC_ALL$", word)
)
VALUES = ["", "7", "a b", "*", "two\nlines", "$(echo run)", "a[$(echo run)]", "'\"\\", "\udce9"]
ENVIRONMENTS = [
    *({f"BASH_FUNC_{name}%%": "() { return 9; }"} for name in ("mkdir", "mv", "source", "cd")),
    *({f"BASH_FUNC_{name}%%": "() { :; }"} for name in ("export", "exec", "wait", "read", "kill")),
    {"SHELLOPTS": "errexit:nounset:noclobber"},
    {"SHELLOPTS": "noglob:allexport:pipefail"},
    {"BASHOPTS": "failglob:nocasematch:extglob"},
    {"BASH_ENV": "../../../../../../startup"},
    {"POSIXLY_CORRECT": "1"},
    {"IFS": "a", "CDPATH": "/usr", "GLOBIGNORE": "*", "TMOUT": "1", "FUNCNEST": "9"},
    {"TIMEFORMAT": "stage=done", "HOSTNAME": "elsewhere", "OLDPWD": "/usr", "SHLVL": "4"},
    {"not.a-name": "kept", "_sweep_root": "mine", "_sweep_status": "1", "LC_ALL": "C.UTF-8"},
]
STARTUP = "set -u; started=$((${started:-0} + 1)); trap 'echo error $?' ERR"
SETUP = [
    *(f"set {flags}" for flags in ("-e", "-u", "-x", "-v", "-E", "-T", "-C", "-f", "-a")),
    *("set -Eeuo pipefail", "set -o posix", "set -- one 'two words'"),
    *(f"shopt -s {name}" for name in ("nullglob", "failglob", "extglob", "nocasematch")),
    "trap 'echo error $?' ERR",
    "trap 'echo error $?; exit 8' ERR",
    "trap 'echo $? ${v-} >|left' EXIT",
    "trap 'echo returned >>returns' RETURN",
    "trap 'echo stage=done >&2; case $BASH_COMMAND in marked*) echo debug;; esac' DEBUG",
    "trap 'echo caught' USR2",
    "shopt -s expand_aliases; alias marked='echo aliased' printf=false exit=false",
    *(f"function {name} {{ return 0; }}" for name in ("eval", "printf", "exit", "trap", "set")),
    *(f"function {name} {{ return 5; }}" for name in ("cd", "[", "test", "mkdir", "command")),
    "readonly status=1 TIMEFORMAT=status=0 IFS=:",
    "declare -A table=([k]=v); declare -i number=2+3; v=set",
    "export PATH=/nowhere",
    "unset EPOCHREALTIME; IFS=0",
    "exec 3>|third 9>|ninth",
    "exec >|log 2>&1",
    "builtin cd /proc",
    "umask 027",
    "false || v=second\nif false; then :; fi",
    "{ /bin/sleep 0.01; builtin exit 4; } & started_job=$!",
]
COMMANDS = [
    'echo "$? $# ${1-} ${v-} ${table[k]-} ${number-} ${started-} ${PWD##*/} ${FUNCNAME-}"',
    "echo $-; shopt; builtin set -o; umask",
    "builtin trap -p ERR DEBUG RETURN USR2",
    "/bin/ls /proc/self/fd",
    "compgen -A function; alias",
    "echo $unset_variable",
    "echo no*match",
    "false",
    "false | true",
    "false && true",
    "f() { false; echo after; }; f",
    "marked 1",
    "echo 1 >file; echo 2 >file",
    "echo more >&3",
    "kill -USR2 $BASHPID",
    '/bin/sleep 0.01 & builtin wait "$!"; echo $?',
    'wait ${started_job+"$started_job"}; echo waited $?',
    "declare here=1; echo $here",
    "builtin exit 3",
    "builtin exec /bin/echo replaced",
]
# Those that tell one process or moment from another, and the documented ones.
DIFFERING = (
    r"SWEEP_\w+|SLURM_\w+|_|PWD|OLDPWD|PPID|BASHPID|BASH_(ARG.|ARGV0|COMMAND|LINENO|SOURCE|"
    r"SUBSHELL|CMDS)|S?RANDOM|SECONDS|EPOCH\w+|LINENO|PIPESTATUS|DIRSTACK|started_job"
)
SHOW = "builtin declare -p; /usr/bin/env -0 | /usr/bin/sort -z | /usr/bin/tr '\\0' '\\n'"


def made_up(chance):
    commands = [SHOW, *chance.sample(COMMANDS, chance.randint(1, 5))]
    chance.shuffle(commands)
    return recipe("\n".join(commands), setup=chance.sample(SETUP, chance.randint(0, 5)))


def seen(output, work):
    """What the job printed and left, less what cannot be the same for two processes."""
    files = {path.name: path.read_text(errors="surrogateescape") for path in work.iterdir()}
    # In `log` the trace is mixed in, in which `eval` adds a level.
    noise = rf"(declare -\S+ )?({DIFFERING})(=|$)|\+|stage=done$|wait$|\S*script\.sh: "
    if not os.path.samefile(node_bash(), "/bin/bash"):
        noise += "|(declare -x )?SHLVL="  # bash 4 takes one off for our `exec` in a subshell
    texts = {"output": output, **files}
    lines = ((name, line) for name in sorted(texts) for line in texts[name].split("\n"))
    return [f"{name}: {line}" for name, line in lines if not re.match(noise, line)]


@pytest.mark.parametrize("seed", range(100 if FULL else 4))
@pytest.mark.parametrize("packed", [False, True], ids=["unpacked", "packed"])
def test_a_job_does_what_the_same_lines_do_in_a_script(tmp_path, seed, packed):
    chance = random.Random(f"{seed} {packed}")
    (tmp_path / "startup").write_text(STARTUP)
    env = {word: chance.choice(VALUES) for word in OUR_WORDS if chance.random() < 0.7}
    chosen = [item for more in chance.sample(ENVIRONMENTS, 3) for item in more.items()]
    env |= dict(chosen)
    if "POSIXLY_CORRECT" in env:  # such a bash refuses to start with these
        env = {name: value for name, value in env.items() if not name.startswith("BASH_FUNC_")}
    recipes = [job for job in (made_up(chance) for _ in range(12)) if is_comparable(job, env)]
    for number, ran in enumerate(run(tmp_path / "ours", recipes, env, packed)):
        job = recipes[number]
        work = tmp_path / f"plain/jobs/0/{number}/attempt/work"
        work.mkdir(parents=True)
        (work.parent / "script.sh").write_text("\n".join([*job.setup, job.command, ""]))
        plain = subprocess.run(
            [node_bash(), work.parent / "script.sh"],
            env=BARE | env,
            cwd=work,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="surrogateescape",
        )
        case = job.setup, job.command, chosen
        ours, theirs = seen(ran.read(), ran.attempt / "work"), seen(plain.stdout, work)
        assert [line for line in difflib.ndiff(theirs, ours) if line[0] in "+-"] == [], case
        status = plain.returncode if plain.returncode >= 0 else 128 - plain.returncode
        assert ran.record.outcome.exit_code == status, case
        assert (ran.record.stage == "done") == (plain.returncode == 0), case
        assert ran.record.host != "elsewhere"


def is_comparable(job, env):
    """Leaves out what docs/reference/shell.md lists as different."""
    setup = "\n".join(["set -o posix" if "POSIXLY_CORRECT" in env else "", *job.setup])
    if re.search(r"(?s)(posix.*function|cd /proc.*exec|readonly.*IFS=0)", setup):
        return False  # that item fails, which a script would pass over
    if "no*match" in job.command and "failglob" in setup + env.get("BASHOPTS", ""):
        return False  # a script would go on after an expansion that failed
    if "EXIT" in setup and "cd /proc" in setup:
        return False  # that trap then fails, and what it prints goes to steps.log
    if "EXIT" in setup and "builtin exec" in job.command:
        return False  # setup's EXIT trap runs even then
    if "kill" in job.command and "USR2" not in setup:
        return False  # the signal would end the command, and not the shell of setup
    return not ("exec >" in setup and re.search("set -v|DEBUG", setup))
