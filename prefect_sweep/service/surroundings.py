"""Compares the environments of two calls, without storing what their variables hold.

One process drives a run, and submits the jobs of all its calls. So a job may inherit the variables
of another call's process. Calls take turns where that would change what a run stores of its
environment, or a secret. Any other difference gets a warning.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping

from prefect_sweep.backends import secret_fingerprints
from prefect_sweep.planning.plan import Plan
from prefect_sweep.store.calls import Call

# These say which terminal, login or flow run a process belongs to, and so nearly always differ.
_OF_THE_SESSION = re.compile(
    r"_|PWD|OLDPWD|SHLVL|COLUMNS|LINES|DISPLAY|STY|WINDOW(ID)?|GPG_TTY|KRB5CCNAME"
    r"|(PREFECT|OTEL|SSH|XDG|DBUS|TMUX|TERM|VSCODE|GNOME|KONSOLE|KITTY|ITERM)(_.*)?"
)


def digest_of(plan: Plan, secrets: Mapping[str, str]) -> str:
    """A digest of the stored environment, the secrets' values and the work directories.

    `pass_env` is left out: each point keeps its own values of that, so those may differ.
    """
    stored = {name: value for name, value in plan.environment.items() if name not in plan.passed}
    hidden = secret_fingerprints.fingerprints_of(secrets)
    workdirs = str(plan.workdir.resolve()), str(plan.remote_workdir)
    text = json.dumps([stored, hidden, workdirs], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def inherited_variables(plan: Plan) -> dict[str, str]:
    """A short fingerprint of each variable that the plan's jobs would inherit from this process."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not (name in plan.passed or name in plan.spec.env or _OF_THE_SESSION.fullmatch(name))
    }
    fingerprints = secret_fingerprints.fingerprints_of(inherited)
    return {name: fingerprint[:6] for name, fingerprint in fingerprints.items()}


def differing_names(ours: Mapping[str, str], others: Iterable[Call]) -> list[str]:
    """The variables whose fingerprints in `ours` differ from those of any of the other calls."""
    names: set[str] = set()
    for text in {call.variables for call in others}:
        if theirs := json.loads(text):
            names |= {name for name, _ in ours.items() ^ theirs.items()}
    return sorted(names)
