"""`shots` and `blur`: which training samples each task keeps."""

import zlib
from collections import Counter
from collections.abc import Sequence

import numpy as np

from ...data.records import Item
from ...errors import InputError

ByTask = dict[str, list[int]]
"""task -> places in a list of items."""


def few_shots(train: ByTask, items: Sequence[Item], shots: int, seed: int) -> tuple[ByTask, list[str]]:
    """In each task, samples in random order are kept while one of their classes has fewer than `shots`.

    Returns them, and any note.
    """
    kept: ByTask = {}
    short = 0
    for task, rows in train.items():
        rng = np.random.default_rng([seed, zlib.crc32(task.encode())])  # No other task changes its draw.
        counts = Counter[int]()
        kept[task] = []
        for row in rng.permutation(rows).tolist():
            labels = items[row].class_ids()
            if any(counts[label] < shots for label in labels):
                counts.update(labels)
                kept[task].append(row)
        kept[task].sort()
        short += sum(count < shots for count in counts.values())
    return kept, [f"{short:,} classes have fewer than {shots} training samples in a task"] if short else []


def blurred(train: ByTask, share: float, seed: int) -> ByTask:
    """Move a share of each task's samples, each to any other task. One sample always stays."""
    if len(train) < 2:
        raise InputError("blur moves samples between tasks, and this stream has only one. Leave it out.")
    rng = np.random.default_rng(seed)
    mixed: ByTask = {task: [] for task in train}
    for task, rows in train.items():
        others = [other for other in train if other != task]
        shuffled = rng.permutation(rows).tolist()
        moving = min(round(share * len(rows)), len(rows) - 1)
        for row in shuffled[:moving]:
            mixed[others[rng.integers(len(others))]].append(row)
        mixed[task] += shuffled[moving:]
    if all(sorted(mixed[task]) == rows for task, rows in train.items()):
        raise InputError(f"blur is {share}, which moves no sample of tasks this small. Raise it.")
    return {task: sorted(rows) for task, rows in mixed.items()}
