"""The final model's predictions on the scored streams, sample by sample."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...benchmarks import Benchmark
from ...data.columns import Columns
from ...evaluation.confidence import Predicted
from ...evaluation.scoring import Outcome
from ...evaluation.segmentation import runs
from ...messages import note

LABELS, OUTCOMES = 1, 2
"""The formats. The first has classes as [class, frames] pairs, and the second whatever a scenario's metrics take."""
MAX_LETTERS = 200_000_000


def _run_lengths(labels: Any) -> list[list[int]]:
    names, starts, ends = runs(np.atleast_1d(labels))
    return np.stack([names, ends - starts], 1).tolist()


def _as_json(value: Any) -> str:
    """Arrays become lists, and what JSON has no form for becomes text."""
    return json.dumps(
        value, default=lambda part: part.tolist() if hasattr(part, "tolist") else str(part), skipkeys=True
    )


def kept_predictions(
    benchmark: Benchmark, outcomes: Mapping[str, Mapping[int, Sequence[Outcome]]]
) -> dict[str, Any] | None:
    """By stream, each sample's video and task, and what was `predicted` and what is `true`."""
    columns = Columns(benchmark.layout)
    streams: dict[str, list[dict[str, Any]]] = {}
    form, letters = LABELS, 0
    for stream, by_task in outcomes.items():
        key = benchmark.stream_keys.get(stream)
        if stream not in benchmark.stream_tasks or not key or not key.view or key.kind == "excluded":
            continue
        for number, (task, rows) in enumerate(benchmark.rows[stream].items()):
            for row, outcome in zip(rows, by_task.get(number, ()), strict=False):
                sample: dict[str, Any] = {"video": columns.videos(benchmark.items[row])[0], "task": task}
                if (labels := benchmark.kept_labels(outcome)) is not None:
                    predicted, true = map(_run_lengths, labels)
                    of_clip = vars(outcome[0]) if isinstance(outcome[0], Predicted) else {}
                    sample |= {name: of_clip[name] for name in ("odds", "confidence") if name in of_clip}
                else:
                    text = _as_json(benchmark.kept_outcome(outcome))
                    predicted, true = json.loads(text, parse_constant=str)
                    form, letters = OUTCOMES, letters + len(text)
                if letters > MAX_LETTERS:
                    note("the predictions are too large to keep. The scenario's kept_outcome() can shorten them")
                    return None
                streams.setdefault(stream, []).append(sample | {"predicted": predicted, "true": true})
    return {"format": form, "classes": benchmark.classes, "streams": streams}
