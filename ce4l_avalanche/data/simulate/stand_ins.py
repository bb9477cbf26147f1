"""Stand-in features for the labels of any layout, each in the container that the layout looks for."""

import shutil
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...errors import InputError, UnavailableError
from ...messages import progress
from ..finding import listing
from ..layout import Layout
from ..records import FeatureFile, Video
from ..video.provenance import EXTRACTION_FILE
from .signals import observe, seeded

LABEL_SUFFIXES = (".csv", ".txt", ".bundle", ".json")
CLIP_ROWS = 10
LMDB_STEP = 15
"""Only every so many frames get a key. With all, Assembly101 would have 38 million."""
Signal = tuple[Video, np.ndarray, np.ndarray]
"""A video, the rows to write, and the signal [rows, C] in them."""


def copy_labels(source: Path, out: Path) -> None:
    """But for the records of an extraction, which stand-in features must not inherit."""
    extracted = [record.parent for record in listing(source, f"**/{EXTRACTION_FILE}")]
    for file in (file for file in listing(source, "**/*") if not any(map(file.is_relative_to, extracted))):
        if file.suffix.lower() in LABEL_SUFFIXES and file.is_file() and out.resolve() not in file.resolve().parents:
            target = out / file.relative_to(source)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)


def _is_lmdb(file: FeatureFile) -> bool:
    return bool(file.key) and not file.path.is_file()


def _rows(video: Video, count: int) -> np.ndarray:
    if not _is_lmdb(video.features):
        return np.arange(count)
    return np.unique([*range(0, count, LMDB_STEP), count - 1])


def _of_timelines(layout: Layout, dim: int) -> Iterator[Signal]:
    records = layout.timelines()
    looks = seeded("steps").normal(size=(len(records.classes), dim))
    for timeline in records.items:
        rows = _rows(timeline.video, len(timeline.labels))
        yield timeline.video, rows, looks[timeline.labels[rows]]


def _of_segments(layout: Layout, dim: int) -> Iterator[Signal]:
    """A row shows the words of the segments in progress, so that verbs, nouns and actions can all be learned."""
    by_video = defaultdict(list)
    for segment in layout.segments().items:
        by_video[segment.video].append(segment)
    looks: dict[str, np.ndarray] = {}
    for video, segments in by_video.items():
        if video.rate is None and segments[0].seconds:
            raise InputError(
                f"{layout.root}: times in seconds need the rows a second. Add an fps column to videos.csv."
            )
        rows = _rows(video, max(segment.span.stop or CLIP_ROWS for segment in segments))
        signal = np.zeros((len(rows), dim))
        for segment in segments:
            start, stop = np.searchsorted(rows, [segment.span.start, segment.span.stop or CLIP_ROWS])
            for word in segment.text.split():
                if word not in looks:
                    looks[word] = seeded("word", word).normal(size=dim)
                signal[start:stop] += looks[word]
        yield video, rows, signal


def _of_pairs(layout: Layout, dim: int) -> Iterator[Signal]:
    """Skill, taken as a video's share of wins, lies along a direction of its task's own."""
    pairs = layout.pairs().items
    wins = Counter(pair.better.file for pair in pairs)
    games = Counter(span.file for pair in pairs for span in pair.spans())
    for video in layout.videos():
        skill = 2 * wins[video.features] / max(games[video.features], 1) - 1
        yield video, np.arange(CLIP_ROWS), np.tile(skill * seeded(video.task, "skill").normal(size=dim), (CLIP_ROWS, 1))


def _signals(layout: Layout, dim: int) -> Iterator[Signal]:
    # Timelines that follow from segments need the features that are about to be written.
    readers = [_of_timelines] if type(layout).timelines is not Layout.timelines else []
    for read in (*readers, _of_segments):
        with suppress(UnavailableError):
            yield from read(layout, dim)
            return
    try:
        yield from _of_pairs(layout, dim)
    except UnavailableError:
        raise InputError(f"{layout.name} has no segments or pairs, from which stand-in features are made.") from None


def _write_frames(file: FeatureFile, rows: np.ndarray, values: np.ndarray) -> None:
    import lmdb

    first = file.frames[0] if file.frames else 1
    with lmdb.open(str(file.path), map_size=2**40, sync=False, lock=False) as store, store.begin(write=True) as writing:
        for row, value in zip(rows.tolist(), values.astype("<f4"), strict=True):
            writing.put(f"{file.key}{first + row:010d}.jpg".encode(), value.tobytes())


def write_stand_ins(layout: Layout, dim: int) -> set[Path]:
    """Returns the folders that hold them."""
    folders = set()
    for video, rows, signal in progress(_signals(layout, dim), desc="Writing features", unit="video"):
        file = video.features
        values = observe(video.name, video.task, video.view, signal)
        file.path.parent.mkdir(parents=True, exist_ok=True)
        if _is_lmdb(file):
            _write_frames(file, rows, values)
        elif file.path.suffix == ".npz":
            np.savez(file.path, values)
        else:
            np.save(file.path, values.T if file.channels_first else values)
        folders.add(file.path.parent)
    return folders
