"""`forget`: taking training samples out of a finished run."""

from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ...benchmarks import Benchmark
from ...benchmarks.base import NO_DATA
from ...benchmarks.streams.earlier import Earlier
from ...data.columns import Columns
from ...data.layouts import open_layout
from ...data.records import Records, Timeline
from ...data.text.tables import column_name
from ...errors import InputError, some, suggest
from ..config.loading import load_settings
from ..store.folder import RunFolder
from ..store.ledger import Sample, label_digest, samples_of, trained_samples
from .learner import Learner
from .teaching import BACKGROUNDS

BATCH = 64


def conditions(texts: Sequence[str]) -> dict[str, set[str]]:
    """From COLUMN=VALUE. Of one column any value will do, and all columns must fit."""
    wanted = defaultdict(set)
    for text in texts:
        column, sign, value = text.partition("=")
        if not (sign and column.strip()):
            raise InputError(f"--where is {text!r}. Write COLUMN=VALUE, such as person=4.")
        wanted[column_name(column)].add(value.strip())
    if not wanted:
        raise InputError("Say what to forget, as in --where person=4.")
    return wanted


def _matching(records: Records[Any], columns: Columns, wanted: Mapping[str, set[str]]) -> list[Any]:
    """A sample of two videos matches if either does."""
    chosen, seen = [], defaultdict(set)
    for item in (item for item in records.items if item.split == "train"):
        own = {"task": item.task, "view": item.view}
        own |= {"label": records.classes[item.label]} if hasattr(item, "label") else {}
        described = [of_video | own for of_video in columns.of_each_video(item)]
        for column, value in (cell for cells in described for cell in cells.items()):
            seen[column].add(value)
        if any(all(cells.get(column) in values for column, values in wanted.items()) for cells in described):
            chosen.append(item)
    for column, values in wanted.items():
        if column not in seen:
            raise InputError(
                f"The training samples have no column {column!r}. They have: {', '.join(seen)}.{suggest(column, seen)}"
            )
        if lacking := values - seen[column]:
            raise InputError(f"No training sample has {column}={min(lacking)}. There is {some(sorted(seen[column]))}.")
    if not chosen:
        raise InputError("No training sample fits all of --where at once.")
    return chosen


def _as_learned(items: list[Any], classes: list[str], learner: Learner) -> Iterator[Any]:
    """A video may have been learned with only some labels: task by task in a stream by class, or without its gaps."""
    stream = learner.run.results["stream"]
    learned = {sample.label for sample in trained_samples(learner.ledger)}
    groups = [*stream["classes"].values()] if stream["by"] == "class" else []
    steps = [name for name in classes if name.lower() not in BACKGROUNDS]
    for item in items:
        if not isinstance(item, Timeline) or label_digest(item, classes) in learned:
            yield item
            continue
        present = {classes[label] for label in item.class_ids()}
        choices = dict.fromkeys(frozenset(present.intersection(names)) for names in (*groups, steps))
        parts = (item.only([classes.index(name) for name in names]) for names in choices if names)
        yield from [part for part in parts if label_digest(part, classes) in learned] or [item]


def _load(
    learner: Learner, data: Path, features: Path | None, wanted: Mapping[str, set[str]], imports: Sequence[Any]
) -> Benchmark:
    run, ledger = learner.run, learner.ledger
    settings = load_settings([RunFolder(run.folder).config], (), imports, stored=True)
    stated = settings.run
    views = {view for task in ledger["tasks"].values() for view in task["views"]}
    with settings.bindings.active():
        reading = stated.label, stated.split_column, stated.feature_key, stated.lmdb_dtype
        layout = open_layout(data, features, stated.split, stated.layout, *reading)
        layout.use_views(sorted(views))

        def choose(records: Records[Any]) -> list[Any]:
            items = _matching(records, Columns(layout), wanted)
            return list(_as_learned([item for item in items if item.view in views] or items, records.classes, learner))

        benchmark = settings.scenario(NO_DATA)
        earlier = Earlier(dict.fromkeys(ledger["tasks"], ()), run.info, "", ledger["videos"], {}, (), replays=False)
        benchmark.load_only(layout, earlier, choose)
    return benchmark


def _find_in_ledger(learner: Learner, samples: list[Sample]) -> dict[tuple[str, int], int]:
    """From a task and a place in it to the number of the sample. Those that the run held out are passed over."""
    entries = defaultdict(list)
    for name, task in learner.ledger["tasks"].items():
        for place, entry in enumerate(task["trained"] or ()):
            entries[entry.rows, entry.label].append((entry.videos, name, place))
    held_out = {(entry.rows, video) for entry in learner.ledger["held_out"] for video in entry.videos}
    learned = {video for found in entries.values() for videos, *_ in found for video in videos}
    found, lacking = {}, []
    for number, sample in enumerate(samples):
        if alike := entries[sample.rows, sample.label]:
            alike.sort(key=lambda entry: entry[0] == sample.videos)
            found[alike.pop()[1:]] = number
        elif (sample.rows, sample.videos[0]) not in held_out:
            lacking.append(sample.videos[0])
    for number, sample in enumerate(samples):  # It may have been learned more than once.
        found |= {entry[1:]: number for entry in entries[sample.rows, sample.label] if entry[0] == sample.videos}
    if lacking:
        changed = [video for video in dict.fromkeys(lacking) if video in learned]
        cause = (
            f"{some(changed)} had other segments, labels or features in training, or only some of these. Restore them"
            if changed
            else f"it never learned {some(list(dict.fromkeys(lacking)))}. Leave those out with a further --where"
        )
        raise InputError(f"The run's ledger lacks {len(lacking):,} of the {len(samples):,} matching samples: {cause}.")
    return found


def _take_out(learner: Learner, places: set[tuple[str, int]]) -> set[str]:
    """Returns the videos that were touched."""
    touched = set()
    for name, task in learner.ledger["tasks"].items():
        trained = task["trained"] or []
        touched |= {video for place, sample in enumerate(trained) if (name, place) in places for video in sample.videos}
        kept = [sample for place, sample in enumerate(trained) if (name, place) not in places]
        task.update({"trained": kept, "count": len(kept), "files": []})
        gone = touched - {video for sample in kept for video in sample.videos}
        by_split = learner.ledger["videos"].get(name, {})
        by_split["train"] = [video for video in by_split.get("train", ()) if video not in gone]
    return touched


def _require_all_of(learner: Learner, places: Container[tuple[str, int]]) -> None:
    """A video whose table has lost a segment would otherwise be forgotten only in part."""
    going: set[str] = set()
    staying: set[str] = set()
    for name, task in learner.ledger["tasks"].items():
        for place, sample in enumerate(task["trained"] or ()):
            if len(sample.videos) == 1:
                (going if (name, place) in places else staying).update(sample.videos)
    if short := sorted(going & staying):
        raise InputError(
            f"The run learned more samples of {some(short)} than the data now has. Restore their segments."
        )


def forget(learner: Learner, data: Path, where: Sequence[str], features: Path | None, imports: Sequence[Any]) -> None:
    """All is checked before anything changes."""
    learner.require_exact("forget")
    wanted = conditions(where)
    benchmark = _load(learner, data, features, wanted, imports)
    samples = samples_of(benchmark)
    found = _find_in_ledger(learner, samples)
    if "label" not in wanted:
        _require_all_of(learner, found)
    if len(found) in (0, sum(task["count"] for task in learner.ledger["tasks"].values())):
        raise InputError(
            "That is every sample that the run learned." if found else "The run held all of those samples out."
        )

    rows = torch.tensor(list(found.values())).split(1 if learner.run.model.dense else BATCH)
    emptied = learner.subtract(map(benchmark.samples.batch, rows))
    if benchmark.layout.sorts_classes:
        learner.set_classes([name for name in learner.run.classes if name not in emptied])
    videos = _take_out(learner, set(found))
    learner.ledger["forgotten"] = learner.ledger.get("forgotten", 0) + len(found)
    learner.finish(f"forgot {len(found):,} samples of {len(videos):,} videos", {})
