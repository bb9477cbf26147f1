"""Which method is the best, and which others cannot be told from it."""

import math
import statistics
from collections.abc import Hashable, Mapping
from typing import NamedTuple, TypeVar

from scipy.special import stdtrit

MIN_PAIRS = 3
_ROUNDING = 1e-9
Key = TypeVar("Key", bound=Hashable)


class Gap(NamedTuple):
    """A method's score minus the best method's, over the `pairs` of runs that they share."""

    mean: float | None
    pairs: int
    interval: tuple[float, float] | None
    """Student's 95% interval of the mean. None with fewer than `MIN_PAIRS`."""


def paired_gap(scores: Mapping[Key, float], best: Mapping[Key, float]) -> Gap:
    gaps = [score - best[repeat] for repeat, score in scores.items() if repeat in best]
    if len(gaps) < MIN_PAIRS:
        return Gap(statistics.fmean(gaps) if gaps else None, len(gaps), None)
    mean = statistics.fmean(gaps)
    half = float(stdtrit(len(gaps) - 1, 0.975)) * statistics.stdev(gaps) / math.sqrt(len(gaps))
    return Gap(mean, len(gaps), (mean - half, mean + half))


class Ranking(NamedTuple):
    best: str
    gaps: dict[str, Gap]
    """Of the others."""
    level: set[str]
    """The best, and those with its mean or with an interval that reaches it."""
    all_equal: bool


def rank(rivals: Mapping[str, Mapping[Key, float]], lower_is_better: bool) -> Ranking | None:
    """`rivals` has each method's scores by repeat. It takes two to make a ranking."""
    sign = -1 if lower_is_better else 1
    merits = {name: sign * statistics.fmean(scores.values()) for name, scores in rivals.items() if scores}
    if len(merits) < 2:
        return None
    best = max(merits, key=lambda name: merits[name])
    gaps = {name: paired_gap(rivals[name], rivals[best]) for name in merits if name != best}
    equal = {name for name, merit in merits.items() if merit >= merits[best] - _ROUNDING}
    within = {name for name, gap in gaps.items() if any(sign * end >= -_ROUNDING for end in gap.interval or ())}
    return Ranking(best, gaps, equal | within, len(equal) == len(merits))
