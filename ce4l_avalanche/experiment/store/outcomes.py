"""The final model's predictions on the scored streams, which a run keeps for the report's figures."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...benchmarks import Benchmark
from ...data.columns import Columns
from ...evaluation.scoring import Outcome
from ...evaluation.segmentation import runs

FORMAT = 1


def _run_lengths(labels: Any) -> list[list[int]]:
    names, starts, ends = runs(np.atleast_1d(labels))
    return np.stack([names, ends - starts], 1).tolist()


def kept_predictions(
    benchmark: Benchmark, outcomes: Mapping[str, Mapping[int, Sequence[Outcome]]]
) -> dict[str, Any] | None:
    """By stream, each sample's video, task, and `predicted` and `true` labels as [class, frames] pairs."""
    columns = Columns(benchmark.layout)
    streams: dict[str, list[dict[str, Any]]] = {}
    for stream, by_task in outcomes.items():
        key = benchmark.stream_keys.get(stream)
        if stream not in benchmark.stream_tasks or not key or not key.view or key.kind == "excluded":
            continue
        for number, (task, rows) in enumerate(benchmark.rows[stream].items()):
            for row, outcome in zip(rows, by_task.get(number, ()), strict=False):
                if (labels := benchmark.kept_labels(outcome)) is None:
                    return None
                predicted, true = map(_run_lengths, labels)
                sample = {"video": columns.videos(benchmark.items[row])[0], "task": task}
                streams.setdefault(stream, []).append(sample | {"predicted": predicted, "true": true})
    return {"format": FORMAT, "classes": benchmark.classes, "streams": streams}
