"""Hashes the parts of a pickled function one by one, so that a message can name an edited one.

These hashes decide nothing: a job's identity rests on the fingerprint of the whole function.
"""

import types
from collections import deque
from functools import partial
from itertools import islice

from prefect_sweep.node.pickles import Piece
from prefect_sweep.node.scripts.pickled import parts_of
from prefect_sweep.planning.fingerprint import fingerprint
from prefect_sweep.planning.pickle_rules import PickleRules

WHOLE = "the function"  # the name of all its parts together
_RULES = PickleRules()
_MOST_PARTS = 200


def part_hashes(function: object) -> dict[str, str]:
    """A short hash of the function's code, and of each helper and value that it takes with it.

    The keys name the parts for a message. They hold names from the code, and never a value.
    """
    found: dict[str, list[str]] = {}
    seen = set()
    waiting = deque([(WHOLE, function)])
    for _ in range(_MOST_PARTS):
        if not waiting:
            break
        name, part = waiting.popleft()
        if isinstance(part, types.ModuleType):  # its files are hashed one by one
            continue
        if isinstance(part, types.FunctionType) and _travels_whole(part):
            if part in seen:
                continue
            seen.add(part)
            own = part.__code__, part.__kwdefaults__
            found.setdefault(f"the code of `{part.__name__}`", []).append(_hash(own))
        elif not isinstance(part, partial | types.MethodType):
            kind = "class" if isinstance(part, type) else "value"
            label = f"the {kind} `{name}`" if name.isidentifier() else name
            found.setdefault(label, []).append(_hash(part))
            continue
        if isinstance(part, types.MethodType):
            waiting.append((name, part.__func__))
        waiting.extend(islice(parts_of(part, name), _MOST_PARTS))
    return {label: " ".join(sorted(set(hashes))) for label, hashes in found.items()}


def _travels_whole(function: types.FunctionType) -> bool:
    """Whether its code is pickled, and not only the name by which a node imports it."""
    is_local = "<" in function.__qualname__  # as in <locals> and <lambda>
    module = function.__module__
    return is_local or module in (None, "__main__") or _RULES.travels_whole(module)


def _hash(part: object) -> str:
    return fingerprint(part, _RULES, lambda buffer: Piece.digest_of(buffer.raw()))[:12]
