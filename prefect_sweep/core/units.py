"""Sizes, durations and counts in the spellings that people use."""

import math
import re
from fractions import Fraction

_NUMBER = r"([0-9]+\.?[0-9]*|\.[0-9]+)"
# Both schedulers read G as 1,024 MiB, and reading GB the same way never gives less than asked.
_MEBIBYTES: dict[str, Fraction | int] = {
    "k": Fraction(1, 1024),
    "m": 1,
    "g": 1024,
    "t": 1024**2,
    "p": 1024**3,
}
_SECONDS: dict[str, float] = {
    "ms": 0.001,
    **dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1),
    **dict.fromkeys(["m", "min", "mins", "minute", "minutes"], 60),
    **dict.fromkeys(["h", "hr", "hrs", "hour", "hours"], 3600),
    **dict.fromkeys(["d", "day", "days"], 86400),
    **dict.fromkeys(["w", "week", "weeks"], 604800),
}


def parse_size(text: str) -> int:
    """Reads a size such as `4GB` as mebibytes, rounded up. A bare number is refused."""
    if re.fullmatch(_NUMBER, text.strip()):
        raise ValueError(f"`{text}` has no unit; write {text}MB or {text}GB")
    match = re.fullmatch(_NUMBER + r"\s*([kmgtp])i?b?", text.strip().lower())
    if not match or not Fraction(match[1]):
        raise ValueError(f"`{text}` is not a size; write one like 512MB, 4GB or 1.5GiB")
    return math.ceil(Fraction(match[1]) * _MEBIBYTES[match[2]])


def parse_duration(text: str) -> float:
    """Reads a duration such as `1h30m`, `1:30:00` or `2-00:00:00` as seconds.

    Spellings that schedulers and people read differently, like `90` and `1:30`, are refused.
    """
    lowered = text.strip().lower()
    if re.fullmatch(_NUMBER, lowered):
        raise ValueError(f"`{text}` is ambiguous; write {text}s, {text}m or {text}h")
    if match := re.fullmatch(r"([0-9]+):([0-9]+)", lowered):
        first, second = int(match[1]), int(match[2])
        raise ValueError(
            f"`{text}` is ambiguous; write {first}h{second}m, {first}m{second}s or HH:MM:SS"
        )
    if match := re.fullmatch(r"(?:([0-9]+)-)?([0-9]+):([0-5]?[0-9]):([0-5]?[0-9])", lowered):
        days, hours, minutes, seconds = (int(part or 0) for part in match.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds
    part = re.compile(_NUMBER + r"\s*([a-z]+)\s*")
    parts = part.findall(lowered)
    if not parts or part.sub("", lowered) or any(unit not in _SECONDS for _, unit in parts):
        raise ValueError(f"`{text}` is not a duration; write one like 90s, 10m, 1h30m or 1:30:00")
    return sum(float(number) * _SECONDS[unit] for number, unit in parts)


def parse_limit(text: str) -> int:
    """Reads a time limit as whole seconds, rounded up. Zero is refused."""
    if seconds := math.ceil(parse_duration(text)):
        return seconds
    raise ValueError("must be longer than zero; leave it out for no limit")


def parse_wait(text: str) -> float:
    """Reads a pause or an interval as seconds, which is all that a bare number can mean here."""
    return float(text) if re.fullmatch(_NUMBER, text.strip()) else parse_duration(text)


def parse_count(text: str) -> int:
    """Reads a whole number of 1 or more. `4.0` counts, since a placeholder's division gives it."""
    match = re.fullmatch(r"([0-9]{1,9})(\.0*)?", text.strip())
    if not match or not int(match[1]):
        raise ValueError(f"`{text}` is not a whole number of 1 or more")
    return int(match[1])


def parse_gpus(text: str) -> tuple[str | None, int]:
    """Reads `2` or `a100:2` as the model, if one is named, and the number of GPUs."""
    match = re.fullmatch(r"(?:([\w.-]+):)?([0-9]{1,4})", text.strip(), re.ASCII)
    if not match:
        raise ValueError(f"`{text}` is not a number of GPUs; write one like 2 or a100:2")
    return match[1], int(match[2])


def format_size(mebibytes: int) -> str:
    """Writes a size in GB if that is exact, and else in MB."""
    return f"{mebibytes // 1024}GB" if mebibytes % 1024 == 0 else f"{mebibytes}MB"


def format_bytes(size: int) -> str:
    """Writes a measured size to about three digits, as in `1.5 GB`. A KB is 1,024 bytes."""
    amount, units = size / 1024, ["KB", "MB", "GB", "TB"]
    while amount >= 1000 and len(units) > 1:
        amount, units = amount / 1024, units[1:]
    digits = 1 if amount < 10 and units[0] != "KB" else 0
    return f"{amount:.{digits}f} {units[0]}"


def format_duration(seconds: float) -> str:
    """Writes a duration to the nearest second, as in `1h30m`."""
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    parts = zip((days, hours, minutes, rest), "dhms", strict=True)
    return "".join(f"{amount}{unit}" for amount, unit in parts if amount) or "0s"


def parse_percent(text: str) -> float:
    """Reads `2%` as 0.02. A bare number could be a share or a percentage, so it is refused."""
    if not (match := re.fullmatch(rf"\s*{_NUMBER}\s*%\s*", text)):
        raise ValueError(f"`{text}` is not a percentage, such as 2%")
    return float(match[1]) / 100
