"""Which method is the best, and which others cannot be told from it."""

import math
import statistics
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from scipy import stats

from ..results import Influence

MIN_PAIRS = 3
"""Of runs, for an interval that has only the runs to go by."""
RESAMPLES = 9999
_ROUNDING = 1e-9
Key = TypeVar("Key", bound=Hashable)


class Score(NamedTuple):
    """A run's headline, and how it depends on the test videos, if the run has kept that."""

    value: float
    influence: Influence | None = None


class Gap(NamedTuple):
    """A method's score minus the best method's, over the `pairs` of runs that they share."""

    mean: float | None
    pairs: int
    interval: tuple[float, float] | None
    """At 95%."""
    covers_videos: bool = False
    """Otherwise it is Student's interval over the runs alone, and takes `MIN_PAIRS` of them."""


def _widening(margins: Sequence[np.ndarray]) -> float:
    """Few values understate their own spread. This is Student's allowance for that, with Welch's degrees of freedom."""
    sizes = np.array([len(values) for values in margins])
    variances = np.array([values.var(ddof=1) for values in margins]) / sizes
    if variances.sum() <= _ROUNDING**2:
        return 1.0
    freedom = variances.sum() ** 2 / (variances**2 / (sizes - 1)).sum()
    unbiased = math.sqrt(variances.sum() / (variances * (sizes - 1) / sizes).sum())
    return float(unbiased * stats.t.ppf(0.975, freedom) / stats.norm.ppf(0.975))


def bootstrap_interval(gaps: np.ndarray) -> tuple[float, float]:
    """Of the mean of `gaps` [runs, parts], with both the runs and the parts drawn anew."""
    mean = float(gaps.mean())
    if np.ptp(gaps) <= _ROUNDING:
        return mean, mean
    margins = [gaps.mean(0), *([gaps.mean(1)] if len(gaps) > 1 else [])]
    table = gaps if len(gaps) > 1 else gaps.repeat(2, 0)  # SciPy asks for two of each.

    def resampled_mean(runs: np.ndarray, parts: np.ndarray, axis: int) -> np.ndarray:
        return np.take_along_axis(table[runs].mean(-2), parts, axis).mean(axis)

    places = [np.arange(size) for size in table.shape]
    found = stats.bootstrap(
        places, resampled_mean, n_resamples=RESAMPLES, batch=500, method="percentile", rng=np.random.default_rng(0)
    )
    low, high = mean + _widening(margins) * (np.array(found.confidence_interval) - mean)
    return float(low), float(high)


def _gaps_by_part(pairs: Sequence[tuple[Score, Score]]) -> np.ndarray | None:
    """[pairs, parts], if all the runs have dealt the test videos into the same parts."""
    known = [score.influence for pair in pairs for score in pair if score.influence]
    if len(known) < 2 * len(pairs) or len({influence["digest"] for influence in known}) > 1:
        return None
    shares = np.array([influence["shares"] for influence in known])
    return shares[::2] - shares[1::2]


def paired_gap(scores: Mapping[Key, Score], best: Mapping[Key, Score]) -> Gap:
    pairs = [(score, best[repeat]) for repeat, score in scores.items() if repeat in best]
    if not pairs:
        return Gap(None, 0, None)
    gaps = [own.value - other.value for own, other in pairs]
    mean = statistics.fmean(gaps)
    if (table := _gaps_by_part(pairs)) is not None:
        return Gap(mean, len(gaps), bootstrap_interval(table), covers_videos=True)
    if len(gaps) < MIN_PAIRS:
        return Gap(mean, len(gaps), None)
    half = float(stats.t.ppf(0.975, len(gaps) - 1)) * statistics.stdev(gaps) / math.sqrt(len(gaps))
    return Gap(mean, len(gaps), (mean - half, mean + half))


def leaders(means: Mapping[str, float], lower_is_better: bool) -> list[str]:
    """Those with the best mean."""
    merits = {name: -mean if lower_is_better else mean for name, mean in means.items()}
    top = max(merits.values(), default=0.0)
    return [name for name, merit in merits.items() if merit >= top - _ROUNDING]


class Ranking(NamedTuple):
    best: str
    gaps: dict[str, Gap]
    """Of the others."""
    level: set[str]
    """The best, and those with its mean or with an interval that reaches it."""
    tied: list[str]
    """The others with the mean of the best."""


def rank(rivals: Mapping[str, Mapping[Key, Score]], lower_is_better: bool) -> Ranking | None:
    """`rivals` has each method's scores by repeat. It takes two to make a ranking."""
    means = {name: statistics.fmean(s.value for s in scores.values()) for name, scores in rivals.items() if scores}
    if len(means) < 2:
        return None
    equal = leaders(means, lower_is_better)
    gaps = {name: paired_gap(rivals[name], rivals[equal[0]]) for name in means if name != equal[0]}
    sign = -1 if lower_is_better else 1
    within = {name for name, gap in gaps.items() if any(sign * end >= -_ROUNDING for end in gap.interval or ())}
    return Ranking(equal[0], gaps, {*equal, *within}, equal[1:])
