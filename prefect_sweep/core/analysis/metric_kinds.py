"""Tells whether the compared metric is a timing, since only a timing depends on the machine.

A spec need not say, so this goes by the words in the metric's unit, name and regex.
"""

import re
from enum import Enum, auto

from prefect_sweep.core.spec.sweep import BUILT_IN_METRICS, PEAK_MEMORY, TOTAL_RUNTIME
from prefect_sweep.core.stored_plan import StoredPlan

_TIMING = re.compile(
    r"[nuµμm]?s|[nmu]?secs?|(nano|micro|milli)?seconds?|min|minutes?|h|hours?|t|\w*times?|timing"
    r"|elapsed|duration|latency|wall|cycles|[kmgtp]?flops?|[kmgt]?[if]?[bo]ps|fps|qps|[mg]lups"
    r"|throughput|bandwidth|bw|speed|speedup|perf|performance|fom"
)
_NO_TIMING = re.compile(
    r"loss|acc|accuracy|errors?|err|reward|loglik|likelihood|nll|perplexity|r?mse|mae|auc|f|bleu"
    r"|precision|recall|residual|energy|size|bytes|memory|[kmg]i?b|iterations|steps|count|quality"
)


class Kind(Enum):
    TIMING = auto()  # a time, or an amount of work in a time
    OTHER = auto()
    UNKNOWN = auto()


def kind_of_compared(plan: StoredPlan) -> Kind:
    """The kind of the metric in `compare`. The unit decides before the name, and that the regex."""
    if plan.compare in (*BUILT_IN_METRICS, TOTAL_RUNTIME):
        return Kind.TIMING
    if plan.compare == PEAK_MEMORY:
        return Kind.OTHER
    texts = [plan.compare]
    if metric := plan.metrics.get(plan.compare):
        regex_words = re.sub(r"\\.|\[[^]]*\]|\(\?\w*", " ", metric.regex or metric.key or "")
        texts = [metric.unit or "", plan.compare, regex_words]
    for text in texts:
        words = re.findall(r"[^\W\d_]+", text.lower())
        if any(map(_TIMING.fullmatch, words)):
            return Kind.TIMING
        if any(map(_NO_TIMING.fullmatch, words)):
            return Kind.OTHER
    return Kind.UNKNOWN
