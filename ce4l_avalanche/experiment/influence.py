"""How much each test video moves a run's headline. A report resamples that, and so needs no metric of its own."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..benchmarks import Benchmark
from ..data.columns import Columns
from ..evaluation.continual import mean
from ..evaluation.scoring import Outcome, score
from ..results import Headline, Influence

FEWEST_PARTS, MOST_PARTS = 20, 500
WORK = 10**8
"""Each part takes one more scoring. Large test sets get fewer, so that all of them read about so many numbers."""
WORK_OF_A_SAMPLE = 100
_Sample = tuple[int, Outcome]
"""With its place in the benchmark's items."""
_Parts = Mapping[int, set[int]]
"""By that place, the parts that a sample is in. A pair of clips may be in two."""
_Scorer = Callable[[Sequence[_Sample]], float | None]


def _unit(columns: Mapping[str, str]) -> tuple[str, str]:
    """What a video shares its luck with: its group, or else the other views of its take."""
    kind = next(kind for kind in ("group", "take", "video") if columns.get(kind))
    return kind, columns[kind] if kind == "video" else columns[kind].casefold()


def _deal(units: Sequence[tuple[str, str]], samples: Sequence[_Sample]) -> dict[tuple[str, str], int]:
    """Each unit's part. It is the same in every run on this data."""
    work = sum(WORK_OF_A_SAMPLE + (target.size if isinstance(target, np.ndarray) else 1) for _, (_, target) in samples)
    parts = min(MOST_PARTS, max(FEWEST_PARTS, WORK // work))
    return dict(zip(units, (np.random.RandomState(0).permutation(len(units)) % parts).tolist(), strict=True))


def _without_each(task: Sequence[_Sample], parts_of: _Parts, count: int, scored: _Scorer) -> list[float | None]:
    """The task's score without each of the `count` parts. Most have no sample of it, and leave the score as it is.

    Leaving out one of n videos overstates the variance by n / (n - 1). The jackknife corrects that for the split's
    n, and the task's is smaller, so its moves are scaled down.
    """
    whole = scored(task)
    scores = [whole] * count
    own = set().union(*(parts_of[row] for row, _ in task))
    for part in own:
        rest = scored([sample for sample in task if part not in parts_of[sample[0]]])
        scale = math.sqrt((1 - 1 / len(own)) / (1 - 1 / count))
        scores[part] = None if whole is None or rest is None else whole + scale * (rest - whole)
    return scores


def shares(
    value: float, streams: Sequence[Sequence[Sequence[_Sample]]], parts_of: _Parts, scored: _Scorer
) -> list[float]:
    """The jackknife's pseudo-value of each part, for a `value` that is a mean over `streams` and their tasks.

    Their mean is the value. For accuracy on videos of equal length, they are the videos' own accuracies.
    """
    count = len(set().union(*parts_of.values()))
    by_task = ([_without_each(task, parts_of, count, scored) for task in stream] for stream in streams)
    by_stream = [[mean(scores) for scores in zip(*tasks, strict=True)] for tasks in by_task]
    means = (mean(scores) for scores in zip(*by_stream, strict=True))
    without = np.array([value if found is None else found for found in means])
    return (value + (count - 1) * (without.mean() - without)).tolist()


def influence(
    benchmark: Benchmark, headline: Headline | None, outcomes: Mapping[str, Mapping[int, Sequence[Outcome]]]
) -> Influence | None:
    """None without a headline, with one video, or unless `outcomes`, by stream and task, has one for each sample."""
    if headline is None or headline["value"] is None:
        return None
    pooled = headline["summary"] == "pooled"
    streams = []
    for stream in headline["streams"]:
        tasks = [(rows, outcomes[stream].get(n, ())) for n, rows in enumerate(benchmark.rows[stream].values())]
        if any(len(rows) != len(found) for rows, found in tasks):
            return None
        by_task = [list(zip(rows, found, strict=True)) for rows, found in tasks]
        streams.append([[sample for task in by_task for sample in task]] if pooled else by_task)

    columns = Columns(benchmark.layout)
    samples = [sample for tasks_of_stream in streams for task in tasks_of_stream for sample in task]
    units_of = {row: {*map(_unit, columns.of_each_video(benchmark.items[row]))} for row, _ in samples}
    units = sorted(set().union(*units_of.values()))
    if len(units) < 2:
        return None
    part_of = _deal(units, samples)
    parts_of = {row: {part_of[unit] for unit in found} for row, found in units_of.items()}

    def scored(kept: Sequence[_Sample]) -> float | None:
        together = [outcome for _, outcome in kept]
        if pooled:
            together = benchmark.pool([row for row, _ in kept], together)
        return (score(benchmark.metrics[:1], together) or {}).get(headline["metric"])

    return {
        "unit": benchmark.scorer.unit if benchmark.scorer else min(kind for kind, _ in units),
        "count": len(units),
        "digest": hashlib.sha256(str(sorted(part_of.items())).encode()).hexdigest()[:16],
        "shares": shares(headline["value"], streams, parts_of, scored),
    }
