"""`teach`: new examples for a finished run."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...benchmarks import ContinualRecognition, ContinualSegmentation, NewInput
from ...benchmarks.pictures import mark_of_file
from ...data import derived, overlaps
from ...data.records import UNLABELLED, FeatureFile, Segment, Span, Video
from ...data.text.tables import read_table
from ...errors import InputError
from ...messages import note
from ..store.ledger import Sample, label_digest, rows_digest, trained_samples
from .learner import Learner

TASK = "taught"
OVERHANG_SECONDS = 2
BACKGROUNDS = ("background", "sil")


class Lesson(NamedTuple):
    """One file as a training sample. The item numbers its classes by its own list of `classes`."""

    new: NewInput
    x: Tensor
    known_by: Tensor
    """What the ledger keeps a digest of."""
    item: Any
    classes: list[str]


def _video(new: NewInput) -> Video:
    return Video(TASK, "all", "train", new.path.stem, FeatureFile(new.path), new.rate)


def _clip(learner: Learner, new: NewInput, label: str) -> Lesson:
    run: Any = learner.run
    video, x = _video(new), run.scenario.sample_of(new, run.info)
    item = Segment(*video.place, video, Span(video.features), None, 0, label.replace("_", " "))
    return Lesson(new, x, mark_of_file(new.path) if run.info.get("pictures") else x, item, [label])


def _segments(new: NewInput, table: Path, label: str | None, is_alone: bool) -> list[tuple[str, Segment]]:
    video, rows = _video(new), read_table(table, ["start", "end"])
    if "video" not in rows[0].cells and not is_alone:
        raise InputError(f"{table}: needs a column video, since there are several files.")
    if new.rate is None:
        raise InputError(f"{new.path}: its rows a second are not known. Give them with --fps.")
    named = []
    for row in (row for row in rows if row.cells.get("video", video.name) in (video.name, new.path.name)):
        start, end = row.seconds("start"), row.seconds("end")
        length = len(new.rows) / new.rate
        if (row.get("split") or "train").lower() != "train":
            raise InputError(f"{row.where}: is in the split {row.get('split')!r}. Give only segments to learn from.")
        if end <= start:
            raise InputError(f"{row.where}: starts at {start:g} and ends at {end:g}. The end must be later.")
        if not (0 <= start < length and end <= length + OVERHANG_SECONDS):
            raise InputError(f"{row.where}: runs from {start:g} to {end:g}, and {new.path.name} lasts {length:g} s.")
        span = derived.clip_span(video, start * new.rate, end * new.rate, row.where)
        name = row.name("label") if row.get("label") or label is None else label
        named.append((name, Segment(*video.place, video, span, (start, end), 0, name)))
    if not named:
        raise InputError(f"{table}: has no segment of the video {video.name!r}. Add some, or leave that file out.")
    return named


def _timeline(learner: Learner, new: NewInput, named: list[tuple[str, Segment]], skip_gaps: bool) -> Lesson:
    """As the data's own segments become labels."""
    run = learner.run
    segments = derived.numbered_segments(named, 1)
    rule = next(
        (value for name, value in run.results["settings"].items() if name.endswith("Segmentation.overlap")), None
    )
    overlaps.review([segments.items], rule, "Trim them.")
    timeline = overlaps.paint(_video(new), segments.items, len(new.rows), rule)
    if (gaps := timeline.labels < 0).any() and not skip_gaps:
        usual = (name for name in (*segments.classes, *run.classes) if name.lower() in BACKGROUNDS)
        segments.classes = list(dict.fromkeys([*segments.classes, background := next(usual, "background")]))
        timeline.labels[gaps] = segments.classes.index(background)
        note(f"{gaps.mean():.0%} of {new.path.name} has no segment, and is learned as {background}. See --skip-gaps")
    timeline.labels[timeline.labels < 0] = UNLABELLED
    x = torch.from_numpy(np.array(new.rows[:: run.info["stride"]], np.float32))
    return Lesson(new, x, x, timeline, segments.classes)


def _lessons(
    learner: Learner, label: str | None, inputs: Sequence[NewInput], table: Path | None, skip_gaps: bool
) -> list[Lesson]:
    scenario = learner.run.scenario
    if issubclass(scenario, ContinualSegmentation):
        if table is None:
            raise InputError("A run of segmentation learns from labelled times. Give those with --segments FILE.csv.")
        return [_timeline(learner, new, _segments(new, table, label, len(inputs) == 1), skip_gaps) for new in inputs]
    if not issubclass(scenario, ContinualRecognition):
        raise InputError(
            f"teach serves recognition and segmentation. For {learner.run.results['scenario']}, use run --from."
        )
    if label is None or table is not None:
        raise InputError("A run of recognition learns from whole clips. Give their --label, and no --segments.")
    return [_clip(learner, new, label) for new in inputs]


def _classes_after(known: list[str], lessons: Sequence[Lesson]) -> list[str]:
    spellings = {name.casefold(): name for name in known}
    for name in (name for lesson in lessons for name in lesson.classes if name not in known):
        if spellings.setdefault(name.casefold(), name) != name:
            raise InputError(
                f"The class {name!r} differs from {spellings[name.casefold()]!r} only in case. Use one spelling."
            )
    return list(dict.fromkeys([*known, *spellings.values()]))


def _batch(lesson: Lesson, classes: list[str], stride: int | None) -> tuple[Tensor, Tensor]:
    ids = np.array([classes.index(name) for name in lesson.classes])
    if stride is None:
        return lesson.x[None], torch.tensor(ids)
    labels = lesson.item.labels[::stride]
    return lesson.x[None], torch.from_numpy(np.where(labels < 0, UNLABELLED, ids[labels.clip(0)]))[None]


def teach(learner: Learner, label: str | None, inputs: Sequence[NewInput], table: Path | None, skip_gaps: bool) -> None:
    """All is checked before anything changes."""
    run, ledger = learner.run, learner.ledger
    label = " ".join(unicodedata.normalize("NFC", str(label)).split()) or None if label is not None else None
    if not inputs:
        raise InputError("Give at least one file to learn from.")
    lessons = _lessons(learner, label, inputs, table, skip_gaps)
    classes = _classes_after(run.classes, lessons)
    views = run.results["views"].split("+")
    samples = [
        Sample([n.new.path.stem], views[0], rows_digest(n.known_by), label_digest(n.item, n.classes)) for n in lessons
    ]
    known = {sample.rows for sample in trained_samples(ledger)}
    for lesson, sample in zip(lessons, samples, strict=True):
        if sample.rows in known:
            raise InputError(
                f"{lesson.new.path}: has been learned already, or is given twice. "
                "To relabel it, forget it first, if this run can forget."
            )
        if not lesson.x.isfinite().all():
            raise InputError(f"{lesson.new.path}: its features are not numbers.")
        known.add(sample.rows)

    learned = {name for names in run.results["stream"]["classes"].values() for name in names}
    taught = list(dict.fromkeys(name for lesson in lessons for name in lesson.classes))
    learner.set_classes(classes)
    learner.add(_batch(lesson, classes, run.info.get("stride")) for lesson in lessons)
    task: Any = ledger["tasks"].setdefault(TASK, {"views": views, "rates": [], "files": [], "count": 0, "trained": []})
    task["trained"] = [*(task["trained"] or ()), *samples]
    task["count"] = len(task["trained"])
    ledger["videos"][TASK] = {"train": sorted({name for sample in task["trained"] for name in sample.videos})}
    learner.stop_holding_out(samples)
    learner.finish(
        f"was taught {', '.join(taught)} from {len(lessons):,} files", {TASK: [n for n in taught if n not in learned]}
    )
