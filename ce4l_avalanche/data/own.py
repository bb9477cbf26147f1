"""Your own data: videos.csv, segments.csv, and optionally pairs.csv and queries.csv."""

import itertools
import unicodedata
from dataclasses import replace
from functools import cached_property
from pathlib import Path, PureWindowsPath

import numpy as np

from ..errors import InputError, UnavailableError, suggest
from .features import find_features, open_features, span_problems
from .files import read_versioned
from .layout import EXTRACTION_FORMAT, Layout, clip_span, read_extraction
from .questions import narrations_by_video
from .records import SPLITS, Pair, Query, Records, Segment, Span, Timeline, Video
from .tables import Row, read_table

VIDEO_SUFFIXES = (".mp4", ".MP4", ".mov", ".MOV", ".mkv", ".avi", ".webm")
_SPLIT_NAMES = {"training": "train", "valid": "val", "validation": "val", "testing": "test"}


def safe_id(name: str, where: str) -> str:
    path = PureWindowsPath(name)  # Knows both separators, and drives.
    if path.anchor or ".." in path.parts or "\0" in name:
        raise InputError(f"{where}: video {name!r} leads outside the data folder. Use a name inside it.")
    return name


def view_name(row: Row) -> str:
    view = row.text("view").lower()
    if set(view) & set("+/\\") or not view.strip("."):
        raise InputError(f"{row.where}: {view!r} cannot name a view. Leave out '+' and slashes.")
    return view


def frame_rate(row: Row) -> float | None:
    fps = row.number("fps") if row.get("fps") else None
    if fps is not None and fps <= 0:
        raise InputError(f"{row.where}: fps is {fps}. It must be positive.")
    return fps


def features_folder(root: Path, features: Path | None) -> Path:
    """`--features` may name the folder of files, or the one that holds features/."""
    return (features or root) / "features" if features is None or (features / "features").is_dir() else features


class OwnData(Layout):
    name = "own data"

    def __init__(self, root: Path, features: Path | None) -> None:
        super().__init__(root, features)
        self.extracted_folder = features_folder(root, features)
        self._refused: set[str] = set()

    @cached_property
    def _videos(self) -> dict[str, Video]:
        extraction = read_extraction(self.extracted_folder)
        videos: dict[str, Video] = {}
        for row in read_table(self.root / "videos.csv", ["video", "task", "view", "split"]):
            self._refused.add(row.get("video"))
            with self.collecting():
                name = safe_id(row.text("video"), row.where)
                split = _SPLIT_NAMES.get(row.text("split").lower(), row.text("split").lower())
                if split not in SPLITS:
                    raise InputError(f"{row.where}: split is {split!r}. Write train, val or test.")
                if name in videos:
                    first = videos[name].split
                    fault = "listed twice" if first == split else f"in both {first} and {split}"
                    raise InputError(f"{row.where}: video {name!r} is {fault}. Keep one row for it.")
                rate = fps = frame_rate(row)
                if extraction:
                    rate, source = extraction["fps"], self.extracted_folder / f"{name}.json"
                    if fps is None and source.exists():
                        fps = read_versioned(source, EXTRACTION_FORMAT)["video_fps"]
                candidates = [self.root / "videos" / (name + suffix) for suffix in VIDEO_SUFFIXES]
                footage = next((path for path in candidates if path.exists()), candidates[0])
                file = find_features(self.extracted_folder, name)
                videos[name] = Video(row.name("task"), view_name(row), split, name, file, rate, fps, footage)
        self._refused -= set(videos)
        return videos

    def videos(self) -> list[Video]:
        return sorted(self._videos.values(), key=lambda video: video.name)

    def _video(self, row: Row, column: str = "video") -> Video:
        spellings = (unicodedata.normalize(form, row.text(column)) for form in ("NFC", "NFD"))
        name = next((spelling for spelling in spellings if spelling in self._videos), row.text(column))
        if name not in self._videos:
            if name in self._refused:
                raise InputError(f"video {name!r}: its row in videos.csv must be corrected first.")
            hint = suggest(name, self._videos) if len(self.problems) < 10 else ""
            raise InputError(f"{row.where}: video {name!r} is not in videos.csv. Add it there.{hint}")
        return self._videos[name]

    def _clip(self, row: Row, video: Video, prefix: str = "") -> tuple[Span, tuple[float, float] | None]:
        """The rows and seconds of `start,end` or `start_frame,end_frame`."""
        if row.get(f"{prefix}start_frame") and not row.get(f"{prefix}start"):
            start: float = row.integer(f"{prefix}start_frame")
            end: float = row.integer(f"{prefix}end_frame")
            seconds = (start / video.fps, end / video.fps) if video.fps else None
            scale = video.rate / video.fps if video.rate and video.fps else 1.0
        else:
            start, end = seconds = row.number(f"{prefix}start"), row.number(f"{prefix}end")
            if video.rate is None and video.features.path.exists():
                raise InputError(
                    f"{self.root / 'videos.csv'}: times in seconds need the features' rows per second. "
                    "Fill in an fps column for every video."
                )
            scale = video.rate or 1.0
        if not 0 <= start < end:
            raise InputError(
                f"{row.where}: runs from {start} to {end}. It must start at 0 or later, and before it ends."
            )
        return clip_span(video, start * scale, end * scale, row.where), seconds

    def _table(self, name: str, columns: list[str]) -> list[Row]:
        if not (self.root / name).exists():
            raise UnavailableError(f"{self.root / name} is missing. Add it, with the columns {','.join(columns)}.")
        return read_table(self.root / name, columns)

    def segments(self) -> Records[Segment]:
        rows = self._table("segments.csv", ["video", "label"])
        if not any({"start" + unit, "end" + unit} <= set(row.cells) for row in rows for unit in ("", "_frame")):
            raise InputError(f"{self.root / 'segments.csv'}: add the columns start,end or start_frame,end_frame.")
        found = {}
        for row in rows:
            with self.collecting():
                video, label = self._video(row), row.name("label")
                span, seconds = self._clip(row, video)
                key = (video.name, span.start, seconds or (0, span.stop), label)
                if key in found:
                    raise InputError(f"{row.where}: repeats an earlier segment. Delete one.")
                found[key] = Segment(*video.place, video, span, seconds, 0, row.get("text") or label.replace("_", " "))
        classes = {name: index for index, name in enumerate(sorted({key[-1] for key in found}))}
        records = Records([replace(found[key], label=classes[key[-1]]) for key in sorted(found)], list(classes))
        records.note(len(self._videos) - len({key[0] for key in found}), "videos have no segment and are left out")
        trained = {segment.label for segment in records.items if segment.split == "train"}
        if untrained := [name for name, index in classes.items() if index not in trained]:
            records.note(len(untrained), f"labels never occur in training: {', '.join(untrained[:5])}")
        return records

    def timelines(self) -> Records[Timeline]:
        """Rows that no segment covers are background, which is then class 0."""
        segments = self.segments()
        painted = []
        for video, group in self.segments_by_video(segments).items():
            with self.collecting():
                shape = open_features(video.features).shape
                self.problems += span_problems([s.span for s in group], {video.features: (shape[0], shape[1])})
                labels = np.full(shape[0], -1, dtype=np.int32)
                for earlier, later in itertools.pairwise(group):
                    end = earlier.seconds[1] if earlier.seconds else earlier.span.stop or 0
                    if end > (later.seconds[0] if later.seconds else later.span.start) + 1e-6:
                        raise UnavailableError(
                            f"{later.span.where}: overlaps {earlier.span.where}. A frame can have only one label."
                        )
                for segment in group:
                    labels[segment.span.start : segment.span.stop] = segment.label
                painted.append(Timeline(*video.place, video, labels, str(self.root / "segments.csv")))
        classes = segments.classes
        if gaps := sum(int((timeline.labels < 0).sum()) for timeline in painted):
            share = gaps / sum(len(timeline.labels) for timeline in painted)
            hint = "; if that is a surprise, check the fps column" * (share > 0.5)
            segments.notes.append(f"{share:.1%} of the rows lie outside every segment and count as background{hint}")
            background = self.background(classes)
            if background is None:
                classes = ["background", *classes]
            for timeline in painted:
                if background is None:
                    timeline.labels[:] += 1
                else:
                    timeline.labels[timeline.labels < 0] = background
        return Records(painted, classes, notes=segments.notes)

    def pairs(self) -> Records[Pair]:
        """A pair takes the later split of its clips, so a held-out clip is never trained on."""
        items = []
        for row in self._table("pairs.csv", ["better", "worse"]):
            with self.collecting():
                better, worse = self._video(row, "better"), self._video(row, "worse")
                if better == worse or (better.task, better.view) != (worse.task, worse.view):
                    raise InputError(f"{row.where}: a pair needs two videos of one task and view. Correct the row.")
                split = max(better.split, worse.split, key=SPLITS.index)
                reference = self._video(row, "reference") if row.get("reference") else None
                if reference and split == "train" != reference.split:
                    raise InputError(f"{row.where}: a training pair has a {reference.split} reference. Choose another.")
                clips = Span(better.features, where=row.where), Span(worse.features, where=row.where)
                items.append(Pair(better.task, better.view, split, *clips, reference.spans() if reference else ()))
        return self.checked_pairs(items)

    def queries(self, form: str) -> Records[Query]:
        if not (self.root / "queries.csv").exists():
            return super().queries(form)
        segments = self.segments() if (self.root / "segments.csv").exists() else Records[Segment]([])
        narrations = narrations_by_video(self.segments_by_video(segments))
        items, rows = [], read_table(self.root / "queries.csv", ["video", "question"])
        for row in rows:
            with self.collecting():
                video = self._video(row)
                forms = {"text": row.get("answer"), "span": row.get("start") or row.get("start_frame")}
                given = [name for name, cell in (forms | {"steps": row.get("steps")}).items() if cell]
                if len(given) != 1:
                    raise InputError(f"{row.where}: fill in exactly one of answer, start and end, or steps.")
                if given != [form]:
                    continue
                clipped = row.get("clip_start") or row.get("clip_start_frame")
                clip = self._clip(row, video, "clip_")[0] if clipped else Span(video.features, where=row.where)
                options, steps = (
                    tuple(part.strip() for part in row.get(column).split("|") if part.strip())
                    for column in ("options", "steps")
                )
                if form == "text" and options and row.get("answer") not in options:
                    raise InputError(f"{row.where}: the answer is not among the options. Write it out as it is there.")
                if any("," in step for step in steps):
                    raise InputError(f"{row.where}: a step holds a comma. Separate steps with '|', and use no commas.")
                moment = self._clip(row, video)[0] if form == "span" else None
                query = Query(*video.place, clip, row.text("question"), row.get("answer"), options, steps=steps)
                bounds = (moment.start, moment.stop or 0) if moment else None
                items.append(replace(query, moment=bounds, narrations=narrations.get(video.name, ())))
        if not items and not self.problems:
            raise UnavailableError(f"{self.root / 'queries.csv'}: no query has a {form} answer. Add some.")
        records = Records(items, segments.classes)
        records.note(len(rows) - len(items), "queries have another form of answer and are left out")
        return records
