"""The digest of a scenario's records, by which a stored run knows its data.

Stored runs hold these digests, so the text below must never change for data that a release could read.
It holds no folder, so the data may move.
"""

import dataclasses
import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .demonstrations import Step
from .records import (
    FeatureFile,
    Narration,
    Pair,
    Query,
    Question,
    Records,
    Segment,
    Span,
    Timeline,
    Video,
    Window,
    reference_spans,
)

_PLACE = ("task", "view", "split")
_KINDS: dict[type, tuple[str, tuple[str, ...]]] = {
    Span: ("Span", ("file", "start", "stop")),
    Video: ("Video", (*_PLACE, "name", "features", "rate", "fps")),
    Window: ("Window", (*_PLACE, "span", "labels")),
    Segment: ("Segment", (*_PLACE, "video", "span", "seconds", "label", "text")),
    Pair: ("Pair", (*_PLACE, "better", "worse")),
    Question: ("Question", (*_PLACE, "query", "choices", "answer")),
    Narration: ("Narration", ("start", "stop", "verbs")),
    Query: ("Query", (*_PLACE, "clip", "question", "answer", "options", "moment", "steps")),
}
"""For each kind of record: its name in the digest, and the fields that decide a result."""


def _text(value: Any) -> str:
    if value is None or type(value) in (str, int, float):
        return repr(value)
    if isinstance(value, FeatureFile):
        return value.name
    if type(value) is Timeline:
        return _text(value.video) + _text(value.labels)
    if isinstance(value, np.ndarray):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, np.generic):
        return repr(value.item())
    if isinstance(value, tuple):
        return f"({_text(value[0])},)" if len(value) == 1 else f"({', '.join(map(_text, value))})"
    if dataclasses.is_dataclass(value):
        return _record_text(value)
    return repr(value)


def _record_text(record: Any) -> str:
    """A kind of record that a user defined counts with all its fields, but for the place that messages name."""
    if type(record) in _KINDS:
        kind, names = _KINDS[type(record)]
    else:
        kind = "Item"
        names = tuple(field.name for field in dataclasses.fields(record) if field.compare and field.name != "where")
    fields = ", ".join(f"{name}={_text(getattr(record, name))}" for name in names)
    return f"{kind}({fields})"


def digest(records: Records[Any]) -> str:
    """SHA-256 of the class names and of every item, in order."""
    total = hashlib.sha256(f"[{', '.join(map(_text, records.classes))}]".encode())
    for item in records.items:
        total.update(_text(item).encode())
    return total.hexdigest()


def label_texts(item: Any, classes: Sequence[str]) -> list[str]:
    """For a ledger: what a sample is labelled with, whatever its files, task and classes' numbers are.

    A video has one text for each class, since a stream by class parts its labels among the tasks.
    """
    match item:
        case Timeline(labels=labels):
            return [classes[label] + _text(labels == label) for label in item.class_ids()]
        case Question():
            return label_texts(item.query, classes)
        case Segment():
            return [repr((classes[item.label] if classes else None, item.text))]
        case Window():
            return [repr([classes[label] for label in item.labels])]
        case Step(row=row, demonstration=shown):
            states = tuple(values[row] for _, values in sorted(shown.states.items()))
            return [_text((shown.instruction, states, shown.actions[row + 1]))]
        case Query():
            options = item.options if item.split == "train" else ()
            return [_text((item.question, item.answer, options, item.moment, item.steps, item.answers, item.moments))]
    return ["" if isinstance(item, Pair) else _text(item)]


def namesakes_text(records: Records[Any]) -> str:
    """`digest` knows a file by its name alone. Where several share one, this says which of them each sample uses.

    It is empty where none do, and where the samples name their videos in full anyway.
    """
    unnamed = [item for item in records.items if not isinstance(item, Segment | Timeline | Question)]
    files = [span.file for item in unnamed for span in item.spans()]
    files += [span.file for span in reference_spans(unnamed)]
    by_name = defaultdict(set)
    for file in set(files):
        by_name[file.name].add(file.path)
    below: dict[tuple[str, Path], str] = {}
    for name, paths in by_name.items():
        if len(paths) > 1:
            root = os.path.commonpath([path.absolute() for path in paths])
            below |= {(name, path): path.absolute().parent.relative_to(root).as_posix() for path in paths}
    return "\n".join(below[file.name, file.path] for file in files if (file.name, file.path) in below)


def narration_text(queries: Iterable[Query]) -> str:
    """The narrations of each video once, for a checksum. The queries of one video all share them."""
    by_file = {query.clip.file: query.narrations for query in queries}
    return "{" + ", ".join(f"{_text(file)}: {_text(heard)}" for file, heard in by_file.items()) + "}"
