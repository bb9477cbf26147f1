"""Your own data: videos.csv, segments.csv, and optionally pairs.csv and queries.csv."""

import unicodedata
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path

from ...errors import InputError, UnavailableError, suggest
from ..derived import by_video, checked_pairs, clip_span
from ..finding import spellings
from ..layout import Layout
from ..questions import narrations_by_video
from ..records import SPLITS, Pair, Query, Records, Segment, Span, Video
from ..text.fields import UNNAMED, frame_rate, repeated_video, split_name
from ..text.tables import Row, read_table
from ..video.provenance import frame_second


def _listed(cell: str) -> tuple[str, ...]:
    return tuple(part.strip() for part in cell.split("|") if part.strip())


def _plain(video: str) -> str:
    """Two tables may differ in an id's Unicode form, and in whether it has the video's suffix."""
    return unicodedata.normalize("NFC", spellings(video)[-1])


class OwnData(Layout):
    """Your own data: videos.csv and segments.csv, with videos or features."""

    name = "own data"

    @classmethod
    def recognises(cls, root: Path) -> bool:
        return (root / "videos.csv").exists()

    def __init__(self, root: Path, features: Path | None = None, split: str | int | None = None) -> None:
        super().__init__(root, features, split)
        self._label_column = "label"
        self._split_column = "split"
        self._refused: set[str] = set()
        self._given_fps: set[str] = set()
        # Rows of one video mostly follow each other.
        self._frame_times = lru_cache(maxsize=256)(lambda features: self.extracted.frame_times(features))

    def use_label(self, column: str) -> None:
        """A `column` of segments.csv, or else of videos.csv."""
        self._label_column = column

    def use_split_column(self, column: str) -> None:
        """A `column` that takes the place of `split` in both tables."""
        self._split_column = column

    @cached_property
    def _video_rows(self) -> list[Row]:
        return read_table(self.root / "videos.csv", ["video"])

    @cached_property
    def _ids(self) -> dict[str, list[str]]:
        """Those of videos.csv, by their plain form."""
        ids = defaultdict(list)
        for name in dict.fromkeys(row.get("video") for row in self._video_rows):
            ids[_plain(name)].append(name)
        return ids

    def _as_in_videos_csv(self, name: str) -> str:
        alike = self._ids.get(_plain(name), [])
        same = [other for other in alike if unicodedata.normalize("NFC", other) == unicodedata.normalize("NFC", name)]
        return (same or (alike if len(alike) == 1 else [name]))[0]

    @cached_property
    def _videos(self) -> dict[str, Video]:
        videos: dict[str, Video] = {}
        for row in self._video_rows:
            self._refused.add(row.get("video"))
            with self.collecting():
                name = row.text("video")
                task = row.name("task") if "task" in row.cells else UNNAMED
                view = row.text("view") if "view" in row.cells else UNNAMED
                place = task, view, self._split(row)
                columns = row.others("video", "task", "view", "split", "fps")
                video = self.make_video(name, *place, frame_rate(row), row.where, columns)
                if name in videos:
                    raise repeated_video(name, videos[name].split, video.split, row.where)
                videos[name] = video
                if row.get("fps"):
                    self._given_fps.add(name)
        self._refused -= set(videos)
        return videos

    @cached_property
    def _segment_rows(self) -> list[Row]:
        return self._table("segments.csv", ["video", "label"] if self._label_column == "label" else ["video"])

    @cached_property
    def _splits_of_segments(self) -> dict[str, set[str]]:
        """By video, those that segments.csv gives. A segment that gives none has ""."""
        splits = defaultdict(set)
        with suppress(InputError):  # `segments` reports it, and `ce4l extract` does not need that file.
            for row in self._segment_rows:
                splits[self._as_in_videos_csv(row.get("video"))].add(row.get(self._split_column))
        return splits

    def _split(self, row: Row) -> str:
        """A video whose segments all name one split is in that. One with segments of several counts as training."""
        given = self._splits_of_segments.get(row.text("video"), set())
        if given and "" not in given:
            splits = {
                split_name(split, f"{self.root / 'segments.csv'}, video {row.text('video')!r}") for split in given
            }
            return splits.pop() if len(splits) == 1 else "train"
        if not row.get(self._split_column) and not given and any(map(any, self._splits_of_segments.values())):
            return "train"  # It has no segment, and is left out.
        if self._split_column not in row.cells:
            raise InputError(
                f"{self.root / 'videos.csv'}: no column named {self._split_column}. Add it, or give every segment a "
                f"split.{suggest(self._split_column, row.cells)}"
            )
        return row.text(self._split_column)

    def videos(self) -> list[Video]:
        return sorted(self._videos.values(), key=lambda video: video.name)

    def _video(self, row: Row, column: str = "video") -> Video:
        name = self._as_in_videos_csv(row.text(column))
        if name not in self._videos:
            if name in self._refused:
                raise InputError("The rows of the videos named above are checked once those can be read.")
            hint = suggest(name, self._videos) if len(self.problems) < 10 else ""
            raise InputError(f"{row.where}: video {name!r} is not in videos.csv. Add it there.{hint}")
        return self._videos[name]

    def _clip(
        self, row: Row, video: Video, prefix: str = "", may_be_empty: bool = False
    ) -> tuple[Span, tuple[float, float] | None]:
        """The rows and seconds of `start,end` or `start_frame,end_frame`."""
        if row.get(f"{prefix}start_frame") and not row.get(f"{prefix}start"):
            start: float = row.integer(f"{prefix}start_frame")
            end: float = row.integer(f"{prefix}end_frame")
            if self.extracted.extraction and video.fps is None and video.features.path.exists():
                raise InputError(
                    f"{video.features.path}: has lost its record, so frame numbers cannot be placed. "
                    "Run `ce4l extract` again, or give the video's fps in videos.csv."
                )
            seconds = (start / video.fps, end / video.fps) if video.fps else None
            scale = video.rate / video.fps if video.rate and video.fps else 1.0
            times = None if video.name in self._given_fps else self._frame_times(video.features)
            if times is not None and video.rate and 0 <= start < end:
                seconds = frame_second(times, int(start), video.rate), frame_second(times, int(end), video.rate)
                return clip_span(video, seconds[0] * video.rate, seconds[1] * video.rate, row.where), seconds
        else:
            start, end = seconds = row.seconds(f"{prefix}start"), row.seconds(f"{prefix}end")
            if video.rate is None and video.features.path.exists():
                raise InputError(
                    f"{self.root / 'videos.csv'}: times in seconds need the features' rows per second. "
                    "Fill in an fps column for every video."
                )
            scale = video.rate or 1.0
        if start < 0 or (end <= start and not may_be_empty):
            raise InputError(
                f"{row.where}: runs from {start} to {end}. It must start at 0 or later, and before it ends."
            )
        return clip_span(video, start * scale, end * scale, row.where), seconds

    def _table(self, name: str, columns: list[str]) -> list[Row]:
        if not (self.root / name).exists():
            raise UnavailableError(f"{self.root / name} is missing. Add it, with the columns {','.join(columns)}.")
        return read_table(self.root / name, columns)

    def _rows_with_labels(self) -> dict[str, Row]:
        """By video, its row of videos.csv if the labels are there. It is empty if they are in segments.csv."""
        of_segments, of_videos = self._segment_rows[0].cells, self._video_rows[0].cells
        if self._label_column in of_segments:
            return {}
        if self._label_column not in of_videos:
            known = [name for name in of_segments | of_videos if name]
            raise InputError(
                f"{self.root}: neither segments.csv nor videos.csv has a column {self._label_column!r} to take the "
                f"labels from. They have: {', '.join(known)}.{suggest(self._label_column, known)}"
            )
        return {row.get("video"): row for row in self._video_rows}

    def segments(self) -> Records[Segment]:
        rows = self._segment_rows
        if not any({"start" + unit, "end" + unit} <= set(row.cells) for row in rows for unit in ("", "_frame")):
            raise InputError(f"{self.root / 'segments.csv'}: add the columns start,end or start_frame,end_frame.")
        named = []
        labelled = self._rows_with_labels()
        for row in rows:
            with self.collecting():
                video = self._video(row)
                label = labelled.get(video.name, row).name(self._label_column)
                split = split_name(row.get(self._split_column) or video.split, row.where)
                span, seconds = self._clip(row, video, may_be_empty=True)
                text = row.get("text") or label.replace("_", " ")
                named.append((label, Segment(video.task, video.view, split, video, span, seconds, 0, text)))
        return self.number_segments(named)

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
        return checked_pairs(items, self.problems)

    def queries(self, form: str) -> Records[Query]:
        if form == "moments" or not (self.root / "queries.csv").exists():
            return super().queries(form)
        segments = self.segments() if (self.root / "segments.csv").exists() else Records[Segment]([])
        narrations = narrations_by_video(by_video(segments))
        items, rows = [], read_table(self.root / "queries.csv", ["video", "question"])
        for row in rows:
            with self.collecting():
                video = self._video(row)
                answers = {
                    "text": row.get("answer"),
                    "span": row.get("start") or row.get("start_frame"),
                    "steps": row.get("steps"),
                }
                given = [name for name, cell in answers.items() if cell]
                if len(given) != 1:
                    raise InputError(f"{row.where}: fill in exactly one of answer, start and end, or steps.")
                if given != [form]:
                    continue
                clipped = row.get("clip_start") or row.get("clip_start_frame")
                clip = self._clip(row, video, "clip_")[0] if clipped else Span(video.features, where=row.where)
                options = _listed(row.get("options"))
                steps = _listed(row.get("steps"))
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
