"""Reads the words of `#SBATCH` lines as options, by the rules of `getopt_long`."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from prefect_sweep.contrib.sbatch.script import Word
from prefect_sweep.core.errors import UsageError

# The options of Slurm 24.11. A switch takes no value, or one after `=`.
_SWITCHES = """
    contiguous exclusive get-user-env help hold ignore-pbs nice no-kill no-requeue oom-kill-step
    overcommit oversubscribe parsable propagate quiet reboot requeue resv-ports spread-job stepmgr
    test-only usage use-min-nodes verbose version wait
"""
_WITH_VALUES = """
    account acctg-freq array batch bb bbf begin chdir cluster-constraint clusters comment constraint
    container container-id context core-spec cores-per-socket cpu-freq cpus-per-gpu cpus-per-task
    deadline delay-boot dependency distribution error exclude export export-file extra
    extra-node-info gid gpu-bind gpu-freq gpus gpus-per-node gpus-per-socket gpus-per-task gres
    gres-flags hint input job-name kill-on-invalid-dep licenses mail-type mail-user mcs-label mem
    mem-bind mem-per-cpu mem-per-gpu mincpus network nodefile nodelist nodes ntasks ntasks-per-core
    ntasks-per-gpu ntasks-per-node ntasks-per-socket ntasks-per-tres open-mode output partition
    prefer priority profile qos reservation segment signal sockets-per-node switches thread-spec
    threads-per-core time time-min tmp tres-bind tres-per-task uid wait-all-nodes wckey wrap
"""
_LETTERS = """
    a:array A:account b:begin B:extra-node-info c:cpus-per-task C:constraint d:dependency D:chdir
    e:error F:nodefile G:gpus h:help H:hold i:input J:job-name k:no-kill L:licenses m:distribution
    M:clusters n:ntasks N:nodes o:output O:overcommit p:partition q:qos Q:quiet s:oversubscribe
    S:core-spec t:time v:verbose V:version w:nodelist W:wait x:exclude
"""
_TAKES_VALUE = dict.fromkeys(_SWITCHES.split(), False) | dict.fromkeys(_WITH_VALUES.split(), True)
_SHORT = {entry[0]: entry[2:] for entry in _LETTERS.split()}
_OTHER_NAMES = {
    "cluster": "clusters",
    "tasks": "ntasks",
    "tasks-per-node": "ntasks-per-node",
    "workdir": "chdir",
}
KNOWN = tuple(_TAKES_VALUE)


@dataclass(frozen=True)
class Option:
    name: str  # the long one, in full
    value: str | None
    line: int

    def __str__(self) -> str:
        return f"--{self.name}" if self.value is None else f"--{self.name}={self.value}"


def read(words: Sequence[Word], path: Path) -> dict[str, Option]:
    """The options by their long names. Of two with the same name, the later one counts."""
    options = {}
    left = deque(words)
    while left:
        word = left.popleft()
        try:
            for name, value in _options_in(word.text):
                if value is None and _wants_value(name, left):
                    value = left.popleft().text
                if value == "=":
                    raise ValueError(f"write --{name}=VALUE without spaces around the `=`")
                options[name] = Option(name, value, word.line)
        except ValueError as error:
            raise UsageError(f"{path}:{word.line}: {error}") from None
    return options


def _options_in(word: str) -> Iterator[tuple[str, str | None]]:
    """The options in one word, each with the value that is attached to it."""
    if word.lower() in ("hetjob", "packjob", ":"):
        raise ValueError("a spec cannot describe a heterogeneous job; import each part on its own")
    if match := re.fullmatch(r"--([A-Za-z][\w-]*)(?:=(.*))?", word, re.ASCII):
        yield _in_full(match[1]), match[2]
        return
    if not re.match("-[A-Za-z]", word):
        raise ValueError(f"`{word}` is not an option. A value with spaces needs quotes")
    for position, letter in enumerate(word[1:], 2):
        if letter not in _SHORT:
            raise ValueError(f"sbatch has no option -{letter}")
        if _TAKES_VALUE[_SHORT[letter]]:
            yield _SHORT[letter], word[position:] or None
            return
        yield _SHORT[letter], None


def _in_full(name: str) -> str:
    """The option that a name abbreviates. An unknown one stays, since plugins add options."""
    names = {known: known for known in KNOWN} | _OTHER_NAMES
    if name in names:
        return names[name]
    meant = sorted({full for known, full in names.items() if known.startswith(name)})
    if len(meant) > 1:
        raise ValueError(f"--{name} is ambiguous; write --{' or --'.join(meant)}")
    return meant[0] if meant else name


def _wants_value(name: str, left: deque[Word]) -> bool:
    """Whether the next word is this option's value."""
    if name not in _TAKES_VALUE:
        return bool(left) and not left[0].text.startswith("-")
    if _TAKES_VALUE[name] and (not left or left[0].text.startswith("--")):
        raise ValueError(f"--{name} needs a value")
    return _TAKES_VALUE[name]
