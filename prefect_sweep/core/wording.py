"""Small pieces that many messages share."""

import shlex


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def command(*words: object) -> str:
    """One of our commands, ready to be pasted into a shell."""
    return shlex.join(["prefect-sweep", *map(str, words)])
