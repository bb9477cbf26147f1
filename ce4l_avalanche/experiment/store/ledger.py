"""ledger.json: what a model and its ancestors have learned from, and have been scored on."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple, NotRequired, TypedDict, cast

from torch import Tensor

from ...benchmarks import Benchmark
from ...data.columns import Columns
from ...data.features.facts import facts_of
from ...data.fingerprint import label_texts


class Sample(NamedTuple):
    videos: list[str]
    view: str
    rows: str
    label: str
    """This and `rows` are digests."""


class Task(TypedDict):
    views: list[str]
    rates: list[float]
    """Its videos' rows a second."""
    files: list[str]
    count: int
    trained: list[Sample] | None
    """In the order of its data set. None if the run that learned it kept no ledger."""


class Ledger(TypedDict):
    tasks: dict[str, Task]
    videos: dict[str, dict[str, list[str]]]
    """task -> split -> its videos, in all views."""
    held_out: list[Sample]
    scored: dict[str, dict[str, tuple[int, str | None]]]
    """stream -> task -> the number and the digest of the samples that its latest scores were taken on."""
    forgotten: NotRequired[int]
    """How many samples `forget` has taken out. Nothing else is kept of them."""


def short_digest(value: Any) -> str:
    return hashlib.sha256(value if isinstance(value, memoryview) else repr(value).encode()).hexdigest()[:16]


def rows_digest(values: Tensor) -> str:
    return short_digest(values.float().contiguous().numpy().data)


def label_digest(item: Any, classes: Sequence[str]) -> str:
    return short_digest(sorted(label_texts(item, classes)))


def samples_of(benchmark: Benchmark) -> list[Sample]:
    """One for each of its items. Samples that do not give their features are known by their files' first rows."""
    columns = Columns(benchmark.layout)
    rows = {}
    for place, item in enumerate(benchmark.items):
        if item.spans() not in rows and (values := benchmark.samples.features(place)) is not None:
            rows[item.spans()] = rows_digest(values)
    others = [item.spans() for item in benchmark.items if item.spans() not in rows]
    facts = facts_of((span.file for spans in others for span in spans), benchmark.layout.root)
    rows |= {
        spans: short_digest([(facts.get(s.file, s.file.name), s.start, s.stop) for s in spans]) for spans in others
    }
    return [
        Sample(columns.videos(item), item.view, rows[item.spans()], label_digest(item, benchmark.classes))
        for item in benchmark.items
    ]


def ledger_of(benchmark: Benchmark, samples: list[Sample]) -> Ledger:
    """Of this benchmark alone."""
    columns = Columns(benchmark.layout)
    tasks: dict[str, Task] = {}
    for task, places in benchmark.rows["train"].items():
        items = [benchmark.items[place] for place in places]
        tasks[task] = {
            "views": benchmark.task_views[task],
            "rates": sorted({rate for item in items for rate in columns.rates(item)}),
            "files": sorted({path.name for item in items for path in benchmark.files_of(item)}),
            "count": len(places),
            "trained": [samples[place] for place in places],
        }
    videos: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for item, sample in zip(benchmark.items, samples, strict=True):
        if item.task in tasks or item.split in benchmark.shared_splits:
            videos[item.task][item.split].update(sample.videos)
    scored: dict[str, dict[str, tuple[int, str | None]]] = {stream: {} for stream in benchmark.stream_tasks}
    for stream, by_task in scored.items():
        for task, places in benchmark.rows[stream].items():
            if places:
                by_task[task] = len(places), short_digest(sorted(samples[place][2:] for place in places))
    return {
        "tasks": tasks,
        "videos": {task: {split: sorted(names) for split, names in found.items()} for task, found in videos.items()},
        "held_out": [sample for item, sample in zip(benchmark.items, samples, strict=True) if item.split != "train"],
        "scored": scored,
    }


def joined(parent: Ledger, own: Ledger) -> Ledger:
    """An old task keeps its entries, and what it was scored on while those samples are away, since they may return."""
    held_out = {repr(sample): sample for sample in (*parent["held_out"], *own["held_out"])}
    return {
        **parent,
        "tasks": own["tasks"] | parent["tasks"],
        "videos": own["videos"] | parent["videos"],
        "held_out": list(held_out.values()),
        "scored": parent["scored"] | {name: parent["scored"].get(name, {}) | t for name, t in own["scored"].items()},
    }


def from_json(stored: dict[str, Any]) -> Ledger:
    for task in stored["tasks"].values():
        task["trained"] = task["trained"] and [Sample(*sample) for sample in task["trained"]]
    held_out = [Sample(*sample) for sample in stored["held_out"]]
    return cast(Ledger, {name: value for name, value in stored.items() if name != "format"} | {"held_out": held_out})


def trained_samples(ledger: Ledger) -> list[Sample]:
    return [sample for task in ledger["tasks"].values() for sample in task["trained"] or ()]
