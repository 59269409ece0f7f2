"""Tells what kind of metric is compared, such as a timing, which alone depends on the machine.

A spec need not say, so this goes by the words in the metric's unit, name and regex.
"""

import re
from enum import Enum, auto

from prefect_sweep.core.spec.sweep import BUILT_IN_METRICS, PEAK_MEMORY, TOTAL_RUNTIME
from prefect_sweep.core.stored_plan import StoredPlan

_RATES = (
    r"[kmgtp]?flops?|[kmgt]?[if]?[bo]ps|fps|qps|[mg]lups"
    r"|throughput|bandwidth|bw|speed|speedup|perf|performance|fom"
)
_TIMING = re.compile(
    r"[nuµμm]?s|[nmu]?secs?|(nano|micro|milli)?seconds?|minutes?|hours?|\w*times?|timing"
    rf"|elapsed|duration|latency|wall|cycles|{_RATES}"
)
# These mean a time only where no other word says more, as one does in `min_loss` and `t_error`.
_PERHAPS_TIMING = re.compile("min|h|t")
_PER_TIME = re.compile(r"(/ ?|(?<![a-z])per[ _])(s|sec|second|min|minute|h|hour)(?![a-z])")
_NO_TIMING = re.compile(
    r"loss|acc|accuracy|errors?|err|reward|loglik|likelihood|nll|perplexity|r?mse|mae|auc|f|bleu"
    r"|precision|recall|residual|energy|size|bytes|memory|[kmg]i?b|iterations|steps|count|quality"
)
_HIGH_IS_GOOD = re.compile(rf"acc|accuracy|reward|loglik|auc|bleu|recall|score|{_RATES}")
_LOW_IS_GOOD = re.compile(r"loss|errors?|err|nll|perplexity|r?mse|mae|residual")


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
    for text in _descriptions(plan):
        if _has_word(text, _TIMING) or _PER_TIME.search(text):
            return Kind.TIMING
        if _has_word(text, _NO_TIMING):
            return Kind.OTHER
        if _has_word(text, _PERHAPS_TIMING):
            return Kind.TIMING
    return Kind.UNKNOWN


def may_want_highest(plan: StoredPlan) -> bool:
    """Whether the lowest value wins perhaps only because the spec has not said otherwise."""
    if plan.higher_is_better:
        return False
    for text in _descriptions(plan):
        if _has_word(text, _LOW_IS_GOOD):
            return False
        if _has_word(text, _HIGH_IS_GOOD) or _PER_TIME.search(text):
            return True
        if _has_word(text, _TIMING):
            return False
    return plan.compare not in plan.metrics and kind_of_compared(plan) is Kind.UNKNOWN


def _descriptions(plan: StoredPlan) -> list[str]:
    """The compared metric's unit, name and the words of its regex or key, in lower case."""
    texts = [plan.compare]
    if metric := plan.metrics.get(plan.compare):
        regex_words = re.sub(r"\\.|\[[^]]*\]|\(\?\w*", " ", metric.regex or metric.key or "")
        texts = [metric.unit or "", plan.compare, regex_words]
    return [text.lower() for text in texts]


def _has_word(text: str, words: re.Pattern[str]) -> bool:
    return any(words.fullmatch(word) for word in re.findall(r"[^\W\d_]+", text))
