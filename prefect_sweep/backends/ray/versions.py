"""What we need of the Ray on a cluster, which may be older than the one here."""

import re

# Before this, Ray does not say why a job failed, so one that found no room would spend a retry.
OLDEST = "2.50"
# Before this, the Jobs API takes no label selector.
WITH_LABELS = "2.54"


def is_before(version: str, needed: str) -> bool:
    """Whether a version of Ray, like `2.49.1` or `3.0.0.dev0`, is known to be older."""
    numbers = _numbers(version)
    return bool(numbers) and numbers < _numbers(needed)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", version)[:2]]


def without_labels(version: str) -> str:
    """Says why a head of this version cannot take a job that selects its node by labels."""
    return (
        f"a label selector or a GPU's model needs Ray {WITH_LABELS}, and the cluster has "
        f"{version}; upgrade it, or ask for a custom resource instead"
    )
