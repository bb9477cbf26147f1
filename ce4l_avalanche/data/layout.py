"""The base of every data layout."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from numbers import Real
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np

from ..errors import InputError, UnavailableError
from . import derived, overlaps
from .audit.features import length_problems, span_problems, survey
from .demonstrations import Demonstration
from .features.facts import facts_of
from .features.finder import FeatureFinder, features_folder
from .finding import FileFinder
from .questions import build_questions, narrations_by_video, template_moments, template_queries
from .records import FeatureFile, Item, Pair, Query, Reading, Records, Segment, Timeline, Video, Window
from .text.fields import repeated_video, safe_id, split_name, view_name
from .text.tables import column_name
from .tidying import Named, tidied
from .video.decoding import is_footage
from .video.image_folder import is_image
from .video.provenance import FeatureFolder

SIMULATED_MARKER = "SIMULATED.json"
PAPER_STRIDE = 5


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


class Layout:
    """Reads one kind of data folder. A subclass is found by itself once it is imported.

    Write `recognises`, `videos`, and one of `segments` and `timelines`. The other of those two, and the samples of
    every scenario but skill, follow from it. Override any of them that your files state directly.

    :param root: the data folder.
    :param features: where the features are, if not in `root`/features.
    :param split: which of several splits. Only a layout with `numbered_splits` is given one.
    """

    name: str
    """What `ce4l check` and results call it. The default is the class's name."""
    numbered_splits: ClassVar[bool] = False
    """Whether the data set has several splits to choose from."""
    stride: ClassVar[int | None] = None
    """The stride of segmentation, where the data set has a usual one. Otherwise it follows from the rate."""
    published_widths: ClassVar[Mapping[str, int]] = {}
    """By folder, the channels of the features behind the published figures. Runs on others get no such figure."""
    evaluator: ClassVar[Literal["mstcn", "egoexolearn"]] = "mstcn"
    """Whose conventions Edit and F1 follow by default."""
    by_class: ClassVar[bool] = False
    """Whether the data has no tasks of its own, so that the default stream is `ByClass`."""
    videos_have_splits: ClassVar[bool] = True
    """False where each scenario splits the videos in a way of its own."""
    associates_footage: ClassVar[bool] = False
    """Whether the data set's own protocol runs association on raw video, and not on features."""
    footage_is_seekable: ClassVar[bool] = False
    """Whether decord is known to fetch the right frames from its videos. From others, proxies are made first."""
    one_source: ClassVar[bool] = True
    """False where each scenario has labels and downloads of its own, so that `ce4l check` judges only by scenario."""
    labels_every_scenario: ClassVar[bool] = True
    """False where only some can run, so that `ce4l check` asks for labels before it asks for features."""
    how_to_get_features: ClassVar[str] = "Add them, or run `ce4l extract`."
    """What `ce4l check` advises when there are none."""

    def __init__(self, root: Path, features: Path | None = None, split: str | int | None = None) -> None:
        self.name = getattr(self, "name", type(self).__name__)
        self.root = root
        self.features_root = features or root
        self.features_folder = features_folder(root, features)
        """Where `make_video` looks for features, and where `ce4l extract` writes them."""
        self.split = split
        self.download = root
        """The folder that the user gave. `root` may be one below it."""
        self.holdout: float | None = None
        """Set where the data has no held-out labels: the share to hold out by default."""
        self.problems: list[str] = []
        """Faults in single rows or files. They are gathered, so that one pass finds them all, and stop a run."""
        self.ambiguous_footage: dict[str, str] = {}
        """For each video that two files fit, a message. It stops only what needs the footage."""
        self.sorts_classes = False
        """Whether the classes are just the labels that occur, in the order of their names, and no stated list."""
        self.asks_for_trained_classes = False
        """Whether questions that are made for training may name only classes that training shows."""
        self.overlap: overlaps.Overlap | None = None
        """Which label `timelines` takes where segments of different classes overlap. Without a rule, it refuses."""
        self.reading = Reading()
        """For each `FeatureFile`: the run's `feature_key` and `lmdb_dtype`."""
        self.finished_tasks: set[str] = set()
        self.finished_videos: set[str] = set()
        """Those of an earlier run. Their files may be gone."""

    # What a subclass writes

    @classmethod
    def recognises(cls, root: Path) -> bool:
        """Whether the folder `root` is in this layout. It should look at file names only."""
        return False

    def videos(self) -> list[Video]:
        """Every video, each from `make_video`."""
        raise InputError(f"{type(self).__name__} has no videos(). Write it, with make_video.")

    def segments(self) -> Records[Segment]:
        """The labelled clips, from `make_segments`. By default, each run of one label in the timelines."""
        if type(self).timelines is Layout.timelines:
            raise InputError(f"{type(self).__name__} has neither segments() nor timelines(). Write one of them.")
        timelines = self.timelines()
        shapes, _ = survey(timeline.video.features for timeline in timelines.items)
        self.problems += length_problems(timelines.items, shapes)
        return derived.segments_of(timelines, self.background(timelines.classes))

    def timelines(self) -> Records[Timeline]:
        """A class for each feature row, from `make_timelines`. By default, the segments on a background."""
        segments = self.segments()
        painted = Records[Timeline]([], segments.classes, segments.tasks, segments.notes)
        grouped = derived.by_video(segments)
        painted.notes += overlaps.review(grouped.values(), self.overlap)
        # In a continued run, loading names a file that is gone, if it is needed.
        gone = {video for video in grouped if self.finished_tasks and not video.features.path.exists()}
        shapes, problems = survey(video.features for video in grouped if video not in gone)
        self.problems += problems + span_problems((segment.span for segment in segments.items), shapes)
        for video, group in grouped.items():
            if video in gone or video.features in shapes:
                rows = max(segment.span.stop or 0 for segment in group) if video in gone else shapes[video.features][0]
                with self.collecting():
                    painted.items.append(overlaps.paint(video, group, rows, self.overlap))
        derived.fill_gaps(painted, self.background(segments.classes))
        return painted

    # What it writes them with

    @contextmanager
    def collecting(self) -> Iterator[None]:
        """An `InputError` inside this block goes to `problems`, and reading goes on after the block."""
        try:
            yield
        except UnavailableError:
            raise
        except InputError as error:
            self.problems.append(str(error))

    def make_video(
        self,
        name: str,
        task: str,
        view: str,
        split: str,
        fps: float | None = None,
        where: str = "",
        columns: Mapping[str, str] | None = None,
    ) -> Video:
        """A video with its features [T, C] in `features/<name>.npy` or .pt, and any footage as `videos/<name>`.

        :param name: its id.
        :param task: the name of its task.
        :param view: such as "ego" or "exo".
        :param split: "train", "val" or "test".
        :param fps: the features' rows a second. Features from `ce4l extract` know their own.
        :param where: the file and line that messages name.
        :param columns: its other properties, for `ByColumn`. Videos of one "group" are held out together.
        """
        where = where or f"{self.root}, video {name!r}"
        name = safe_id(str(name), where)
        place = str(task), view_name(str(view), where), split_name(str(split), where)
        if fps is not None and not (_is_number(fps) and fps > 0):
            raise InputError(f"{where}: fps is {fps!r}. It must be a positive number.")
        rate = fps = None if fps is None else float(fps)
        footage = self.footage_folder / f"{name}.mp4"
        try:
            footage = self._footage.find(name) or footage
        except InputError as error:
            self.ambiguous_footage[name] = str(error)
        features = self._features.find(name, exactly=self._footage.has_namesake(footage))
        if self.extracted.extraction:
            rate = self.extracted.extraction["fps"]
            if fps is None and (record := self.extracted.record(features)):
                fps = record.stored["video_fps"]
        properties = {column_name(str(column)): str(value) for column, value in (columns or {}).items()}
        return Video(*place, name, features, rate, fps, footage, properties)

    def make_segments(self, rows: Iterable[tuple[Video, float, float, str]]) -> Records[Segment]:
        """The result of `segments`. Classes are numbered in the order of their names.

        :param rows: (video, start, end, class name), with the times in seconds.
        """
        named = []
        for video, start, end, label in rows:
            where = f"{self.root}, video {video.name!r}, segment {label!r} from {start!r} to {end!r}"
            with self.collecting():
                named.append((str(label), self.make_segment(video, start, end, str(label).replace("_", " "), where)))
        return self.number_segments(named)

    def make_segment(self, video: Video, start: float, end: float, text: str, where: str) -> Segment:
        """One segment, for `number_segments`.

        :param video: the video that it is part of.
        :param start: in seconds.
        :param end: likewise.
        :param text: its narration.
        :param where: the file and line that messages name.
        """
        if not (_is_number(start) and _is_number(end) and start >= 0):
            raise InputError(f"{where}: it must start at 0 seconds or later, and before it ends.")
        if video.rate is None and video.features.path.exists():
            raise InputError(f"{self.root}, video {video.name!r}: times in seconds need an fps. Give one.")
        rate = video.rate or 1.0
        span = derived.clip_span(video, start * rate, end * rate, where)
        return Segment(*video.place, video, span, (float(start), float(end)), 0, text)

    def number_segments(self, named: Sequence[Named], coarser: Mapping[str, str] | None = None) -> Records[Segment]:
        """Drop the empty and repeated segments, cut those that end late, and number the classes by their names.

        :param named: (class name, segment).
        :param coarser: for each of those names, the class to use in its place.
        """
        self.sorts_classes = True
        videos = self._count_videos()
        kept, notes = tidied(named, facts_of((segment.span.file for _, segment in named), self.root))
        if coarser:
            kept = [(coarser[name], segment) for name, segment in kept]
        records = derived.numbered_segments(kept, videos)
        records.notes[:0] = notes
        return records

    def make_timelines(self, rows: Iterable[tuple[Video, Sequence[str]]]) -> Records[Timeline]:
        """The result of `timelines`. Classes are numbered in the order of their names.

        :param rows: (video, a class name for each of its T feature rows).
        """
        self.sorts_classes = True
        named = [(video, [str(label) for label in labels]) for video, labels in rows if len(labels)]
        classes = sorted({label for _, labels in named for label in labels})
        numbers = {label: number for number, label in enumerate(classes)}
        records = Records[Timeline]([], classes)
        for video, labels in sorted(named, key=lambda row: row[0].name):
            indices = np.array([numbers[label] for label in labels], dtype=np.int32)
            records.items.append(Timeline(*video.place, video, indices, f"{self.root}, video {video.name!r}"))
        records.note(self._count_videos() - len(named), "videos have no labels and are left out")
        return records

    @property
    def footage_folder(self) -> Path:
        """Where `make_video` looks for video files."""
        return self.root / "videos"

    @cached_property
    def extracted(self) -> FeatureFolder:
        """What `ce4l extract` has recorded about the features, if they are from it."""
        return FeatureFolder(self.features_folder)

    def find_features(self, name: str) -> FeatureFile:
        """Where the features are that go by this `name`, for a layout whose files are not named by the video's id."""
        return self._features.find(name)

    @cached_property
    def _features(self) -> FeatureFinder:
        return FeatureFinder(self.features_folder, self.reading)

    @cached_property
    def _footage(self) -> FileFinder:
        return FileFinder(self.footage_folder, is_footage)

    def _count_videos(self) -> int:
        """On the way, a video that is listed twice goes to `problems`: it may be in both train and test."""
        splits: dict[str, str] = {}
        for video in self.videos():
            if video.name in splits:
                self.problems.append(str(repeated_video(video.name, splits[video.name], video.split, str(self.root))))
            splits[video.name] = video.split
        return len(splits)

    # What follows from them

    def background(self, classes: list[str]) -> int | None:
        """Which of the classes means that nothing happens, if any."""
        return next((i for i, name in enumerate(classes) if name.lower() in ("background", "sil")), None)

    def anticipation(self, target: str) -> Records[Window]:
        """Two-second windows, each with the classes of what starts a second later. `target` is "verb" or "noun"."""
        segments = self.segments()
        segments.notes.append(f"this data has one kind of label, which stands in for the {target}")
        return derived.anticipation_windows(segments)

    def planning(self) -> Records[Window]:
        """Two-second windows, each with the classes of the next eight steps."""
        segments = self.segments()
        candidates = derived.planning_candidates(segments)
        steps = derived.PLAN_STEPS
        if not candidates:
            raise UnavailableError(f"{self.root}: planning needs videos with more than {steps} segments.")
        records = derived.windows(candidates, segments.classes, segments.notes, segments.tasks)
        records.note(len(segments.items) - len(candidates), f"segments have fewer than {steps} steps after them")
        return records

    def pairs(self) -> Records[Pair]:
        """Pairs of clips, of which one shows more skill. They do not follow from segments."""
        raise UnavailableError(f"{self.root}: skill assessment needs pairs.csv in the own-data layout. Add one.")

    def demonstrations(self) -> list[Demonstration]:
        """A robot's episodes, with the tasks in their usual order. They do not follow from segments."""
        raise UnavailableError(f"{self.root}: imitation needs a robot's demonstrations. See docs/robots.md.")

    def association(self) -> Records[Item]:
        """Training segments, and for the other splits, questions that ask for a segment's match in another view."""
        segments = self.segments()
        training: list[Item] = [segment for segment in segments.items if segment.split == "train"]
        records = Records(training, segments.classes, segments.tasks, segments.notes)
        asked = [segment for segment in segments.items if segment.split != "train" and not self._is_gone(segment.video)]
        build_questions(records, asked, self.root)
        return records

    def _is_gone(self, video: Video) -> bool:
        return self.is_finished(video) and not (video.features.path.exists() or video.footage.exists())

    def is_finished(self, video: Video) -> bool:
        """Whether the `video` belongs to a run that is being continued, so that its files may be gone."""
        return video.task in self.finished_tasks or video.name in self.finished_videos

    def queries(self, form: str) -> Records[Query]:
        """Questions in words, made by template. The `form` of the answers is "text", "span", "moments" or "steps"."""
        segments = self.segments()
        grouped = derived.by_video(segments)
        moments = partial(template_moments, self.asks_for_trained_classes)
        template = moments if form == "moments" else partial(template_queries, form)
        items = template(grouped, narrations_by_video(grouped), segments.classes)
        if segments.items and not items:
            raise UnavailableError(f"{self.root}: grounding needs videos with several segments, or a queries.csv.")
        return Records(items, segments.classes, segments.tasks, [*segments.notes, "the questions are made by template"])

    # What the commands ask

    def image(self, video: Video) -> Path | np.ndarray | None:
        """Where a `video` is a single image: its file, or its pixels [H, W, 3] as uint8."""
        return video.footage if is_image(video.footage) else None

    def use_views(self, names: Sequence[str]) -> None:
        """Told the `names` of the views that a run asks for, before anything is read, for data with finer ones."""

    def use_label(self, column: str) -> None:
        """Told `Run.label` before anything is read. Write it if the data has several kinds of label."""
        raise InputError(f"{self.root}: {self.name} has one kind of label, so it cannot use {column!r}.")

    def use_split_column(self, column: str) -> None:
        """Likewise `Run.split_column`: the `column` that says which samples are train, val and test."""
        raise InputError(f"{self.root}: {self.name} takes its splits from no column, so it cannot use {column!r}.")

    def counts(self) -> dict[str, dict[str, int]]:
        """For `ce4l check`: what each split holds as the files state it, such as {"train": {"segments": 4820}}."""
        return {}

    def is_simulated(self, items: Iterable[Item] = ()) -> bool:
        """Whether the folder, or any file that `items` need, is from `ce4l simulate`."""
        # The marker also stands beside the features, so it follows them when they are copied or linked.
        files = {span.file.path for item in items for span in item.spans()}
        folders = {self.root, self.features_root, *(path.resolve().parent for path in files)}
        return any((folder / SIMULATED_MARKER).exists() for folder in folders)

    def require_extractable(self, fps: float) -> None:
        """For `ce4l extract`: refuse if this layout cannot take features at `fps` rows a second."""
