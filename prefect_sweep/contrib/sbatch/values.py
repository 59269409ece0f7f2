"""Slurm's own forms of times, sizes and array indices. A wrong one raises ValueError."""

import math
import re
from dataclasses import dataclass

from prefect_sweep.core.units import parse_size
from prefect_sweep.settings import read_settings

# The seconds in each field, by the separators between them. A bare number is minutes.
_TIME_FORMS = {
    "": (60,),
    ":": (60, 1),
    "::": (3600, 60, 1),
    "-": (86400, 3600),
    "-:": (86400, 3600, 60),
    "-::": (86400, 3600, 60, 1),
}


def seconds(text: str) -> int:
    """Reads a time limit, which Slurm rounds up to whole minutes. 0 stands for no limit."""
    if text.upper() in ("INFINITE", "UNLIMITED", "-1"):
        return 0
    fields = re.split("[-:]", text)
    units = _TIME_FORMS.get(re.sub("[0-9]", "", text))
    if not units or not all(0 < len(field) < 10 for field in fields):
        raise ValueError("is not a time; write minutes, HH:MM:SS or D-HH:MM:SS")
    total = sum(int(field) * unit for field, unit in zip(fields, units, strict=True))
    return math.ceil(total / 60) * 60


def mebibytes(text: str) -> int:
    """Reads a size, whose unit is M unless it has another."""
    if re.fullmatch("(?i)0+([kmgt]b?)?", text):
        return 0
    try:
        return parse_size(f"{text}M" if text.isdecimal() else text)
    except ValueError:
        raise ValueError("is not a size; write one like 500M or 4G") from None


@dataclass(frozen=True)
class Array:
    indices: list[int]  # sorted, and each once
    step: int  # the first one that is written, which is what Slurm reports
    limit: int  # on the tasks that run at once, or 0

    @property
    def variables(self) -> dict[str, int]:
        """What Slurm tells each task about the whole array."""
        return {
            "SLURM_ARRAY_TASK_COUNT": len(self.indices),
            "SLURM_ARRAY_TASK_MIN": self.indices[0],
            "SLURM_ARRAY_TASK_MAX": self.indices[-1],
            "SLURM_ARRAY_TASK_STEP": self.step,
        }


def array(text: str) -> Array:
    """Reads the value of `--array`, such as `1,3,10-20:2%4`."""
    wrong = ValueError("is not a list of indices; write one like 0-9, 1,3,5 or 0-100:10%4")
    whole = re.fullmatch(r"\[?([-0-9:,]+)\]?(?:%([0-9]{1,9}))?\]?", text)
    if not whole:
        raise wrong
    ranges = []
    for part in whole[1].split(","):
        match = re.fullmatch("([0-9]{1,9})(?:-([0-9]{1,9})(?::0*([1-9][0-9]{0,8}))?)?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise wrong
        ranges.append(range(int(match[1]), int(match[2] or match[1]) + 1, int(match[3] or 1)))
    most = read_settings().max_sweep_size
    if sum(map(len, ranges)) > most:
        raise ValueError(f"has more than {most:,} tasks, which is the limit of a sweep")
    step = re.search(":([0-9]+)", whole[1])
    return Array(sorted(set().union(*ranges)), int(step[1]) if step else 1, int(whole[2] or 0))
