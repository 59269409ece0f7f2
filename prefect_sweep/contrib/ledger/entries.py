"""What a ledger says, and how an update of a job changes it. Nothing here touches a file.

A ledger has an entry for each training run, under its group, its environment and its run id:

    GROUP:
      run_ids:
        ENVIRONMENT:
          RUN_ID:
            status: RUNNING
            submission_id: JOB
            earlier_submissions: {EARLIER_JOB: FAILED}

People edit these files too. A status that is not one of Ray's words is their note, and stays. Some
write each environment in parentheses, as in `(Maze-v1)`, and new ones are then written alike.
"""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from prefect_sweep.backends.ray.values import FINAL
from prefect_sweep.contrib.ledger.ids import Section, Unrecordable, is_older
from prefect_sweep.contrib.ledger.splice import Keys, splice
from prefect_sweep.contrib.ledger.tree import parse
from prefect_sweep.core.errors import UsageError

_RUNS = "run_ids"
_EARLIER = "earlier_submissions"
# The only statuses that a sync replaces.
_OPEN = ("", "PENDING", "RUNNING")
# Under `earlier_submissions`, this stands for a job whose entry had no status.
_UNKNOWN = "UNKNOWN"
# What people write as an entry's key while they do not know its run id.
_NO_RUN_ID = re.compile(r"|~|\?+|null|none|tbd|todo|unknown|pending", re.IGNORECASE)


@dataclass(frozen=True)
class JobUpdate:
    """What the cluster says of a job. Only one without an entry needs `section` and `run_id`."""

    job_id: str
    status: str
    section: Section | None = None
    run_id: str | None = None


@dataclass
class _Mention:
    """A job in a ledger: the entry's own, or an earlier submission of the same run."""

    job_id: str
    keys: Keys
    entry: dict[str, Any]

    @property
    def status_location(self) -> tuple[dict[str, Any], str]:
        """The mapping and the key that hold the job's status."""
        if self.entry.get("submission_id") == self.job_id:
            return self.entry, "status"
        return self.entry[_EARLIER], self.job_id

    @property
    def status(self) -> str:
        """The job's status in capitals, or "" if it has none."""
        mapping, key = self.status_location
        status = _status_in(mapping, key)
        return "" if status == _UNKNOWN and mapping is not self.entry else status

    @property
    def is_final(self) -> bool:
        """Whether the status stays as it is, since it is an ending or a note."""
        return self.status not in _OPEN


def _status_in(mapping: dict[str, Any], key: str) -> str:
    return str(mapping.get(key) or "").strip().upper()


def _bare(environment: str) -> str:
    """An environment's name without the parentheses that its key may have."""
    if environment.startswith("(") and environment.endswith(")"):
        return environment[1:-1].strip()
    return environment


def _mapping(item: object) -> dict[str, Any]:
    return item if isinstance(item, dict) else {}


class Ledger:
    """A ledger's data, indexed by job. `record` changes it, and `render` gives the new text."""

    def __init__(self, text: str, source: str) -> None:
        self._text = text
        self._source = source
        self._root = parse(text, source)
        data = self._root.data() if self._root else None
        self._data = data or {}
        if not isinstance(self._data, dict):
            raise UsageError(f"{self._where(())}: a ledger maps groups to their `{_RUNS}`")
        self._renamed: dict[Keys, str] = {}
        self._changed = False
        self._mentions: defaultdict[str, list[_Mention]] = defaultdict(list)
        self._environment_keys: dict[str, list[str]] = {}  # of each group, as they are written
        for group, section in self._data.items():
            runs = _mapping(section).get(_RUNS) or {}
            if not isinstance(runs, dict):
                where = self._where((group, _RUNS))
                raise UsageError(f"{where}: `{_RUNS}` must map environments to run ids")
            self._environment_keys[group] = list(runs)
            for environment, entries in runs.items():
                for run_id, entry in _mapping(entries).items():
                    self._index((group, _RUNS, environment, run_id), _mapping(entry))
        self.environments = {
            group: [_bare(key) for key in keys] for group, keys in self._environment_keys.items()
        }

    def _index(self, keys: Keys, entry: dict[str, Any]) -> None:
        """Notes every job that the entry at these keys names."""
        for job_id in (entry.get("submission_id"), *_mapping(entry.get(_EARLIER))):
            if job_id and isinstance(job_id, str):
                self._mentions[job_id].append(_Mention(job_id, keys, entry))

    def _where(self, keys: Keys) -> str:
        """The file and line of the innermost of these keys that the text has."""
        node = self._root
        line = node.line if node else 1
        for key in keys:
            if node and key in node.keys:
                line, node = node.keys[key].line, node.children[key]
        return f"{self._source}:{line}"

    def __contains__(self, job_id: str) -> bool:
        return job_id in self._mentions

    def unfinished(self) -> list[str]:
        """The ids of the jobs whose status in the ledger is not final."""
        return [job_id for job_id in self._mentions if not self.is_final(job_id)]

    def is_final(self, job_id: str) -> bool:
        """Whether the ledger has the job, and with a final status wherever it names it."""
        return job_id in self and all(mention.is_final for mention in self._mentions[job_id])

    def has_note(self, job_id: str) -> bool:
        """Whether someone has written words of their own as the job's status."""
        mentions = self._mentions.get(job_id, ())
        return any(mention.status not in (*_OPEN, *FINAL) for mention in mentions)

    def lacks_run_id(self, job_id: str) -> bool:
        """Whether an entry of the job has a stand-in such as `TBD` for its run id."""
        return any(
            _NO_RUN_ID.fullmatch(mention.keys[-1]) for mention in self._mentions.get(job_id, ())
        )

    def record(self, update: JobUpdate) -> bool:
        """Enters a job or updates its entries, and returns whether anything changed."""
        if update.job_id in self:
            changes = [
                self._update_mention(mention, update) for mention in self._mentions[update.job_id]
            ]
            if any(changes):
                self._changed = True
            return any(changes)
        if update.section is None or update.run_id is None:
            raise Unrecordable(f"its entry in {self._source} was removed meanwhile; sync again")
        environment = self._environment_key(update.section, update.run_id)
        self._add(update, (update.section.group, _RUNS, environment, update.run_id))
        self._changed = True
        return True

    def _environment_key(self, section: Section, run_id: str) -> str:
        """The key that the group has for this environment, or else a new one in the usual form.

        The usual form is that of most keys in the group or, if it has none, in the file.
        """
        name = _bare(section.environment)
        in_group = self._environment_keys.get(section.group, [])
        if present := [key for key in in_group if _bare(key) == name]:
            # A group may have both forms, and the run must not get a second entry.
            runs = self._data[section.group][_RUNS]
            return next((key for key in present if run_id in _mapping(runs[key])), present[0])
        examples = in_group or [key for keys in self._environment_keys.values() for key in keys]
        in_parentheses = [key for key in examples if key != _bare(key)]
        return f"({name})" if 2 * len(in_parentheses) > len(examples) else section.environment

    def _update_mention(self, mention: _Mention, update: JobUpdate) -> bool:
        """Sets a job's status, and its run id if that was missing. Returns whether it changed."""
        # Another sync may have written the ending since we asked.
        if mention.is_final:
            return False
        mapping, key = mention.status_location
        changed = mapping.get(key) != update.status
        mapping[key] = update.status
        if update.run_id and _NO_RUN_ID.fullmatch(mention.keys[-1]):
            entries = self._section(mention.keys[:-1])
            if update.run_id not in entries and mention.keys[-1] in entries:
                entries[update.run_id] = entries.pop(mention.keys[-1])
                self._renamed[mention.keys] = update.run_id
                return True
        return changed

    def _add(self, update: JobUpdate, keys: Keys) -> None:
        """Enters a new job in the entry at these keys, which another job may hold already."""
        entry = self._section(keys)
        holder = entry.get("submission_id")
        if holder and not isinstance(holder, str):
            raise Unrecordable(f"{self._where((*keys, 'submission_id'))}: must be one id")
        if holder and not isinstance(entry.get("status") or "", str):
            raise Unrecordable(f"{self._where((*keys, 'status'))}: must be text")
        # A restored run keeps its run id. The entry follows the latest job and lists the others.
        if holder and is_older(update.job_id, holder):
            self._section((*keys, _EARLIER))[update.job_id] = update.status
        elif holder:
            self._section((*keys, _EARLIER))[holder] = entry.get("status") or _UNKNOWN
            entry.update(status=update.status, submission_id=update.job_id)
        else:
            if _status_in(entry, "status") in _OPEN:
                entry["status"] = update.status
            entry["submission_id"] = update.job_id
        self._mentions[update.job_id].append(_Mention(update.job_id, keys, entry))

    def _section(self, keys: Keys) -> dict[str, Any]:
        """The mapping at these keys, which is made where it is missing or empty."""
        section: dict[str, Any] = self._data
        for depth, key in enumerate(keys, 1):
            if not section.get(key):
                section[key] = {}
            if not isinstance(section[key], dict):
                raise Unrecordable(
                    f"{self._where(keys[:depth])}: `{key}` must hold `key: value` pairs "
                    "for the job to be entered there"
                )
            section = section[key]
        return section

    def render(self) -> str:
        """The ledger's text with all that was recorded, and with everything else as it was."""
        if not self._changed:
            return self._text
        return splice(self._text, self._root, self._data, self._renamed, self._source)
