"""What the layouts return."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Generic, NamedTuple, Self, TypeVar

import numpy as np

from ..errors import InputError

SPLITS = ("train", "val", "test")
UNLABELLED = -100
"""The label of a frame that is neither trained on nor scored. torch's losses ignore it by default."""


class Reading(NamedTuple):
    """What a feature file does not say of itself: which of a video's arrays to take, and the type of raw values."""

    array: str | None = None
    dtype: str = "float32"


@dataclass(frozen=True)
class FeatureFile:
    """Where one video's features are.

    :param path: a .npy, .pt, .npz, .h5, .mat or .safetensors file, or the folder of an LMDB.
    :param channels_first: whether it holds [C, T] and not [T, C].
    :param expected_rows: roughly T, where the data set states the video's length.
    :param key: the video's name in a file of several. In an LMDB, what comes before the number in its frames' keys.
    :param frames: in an LMDB, the first frame and the one after the last, if the video is only a part of what is there.
    :param reading: the layout's, which has the run's `feature_key` and `lmdb_dtype`.
    """

    path: Path
    channels_first: bool = False
    expected_rows: int | None = field(default=None, compare=False)
    key: str = ""
    frames: tuple[int, ...] = ()
    reading: Reading = field(default=Reading(), repr=False)

    def __str__(self) -> str:
        return f"{self.path}, {self.key!r}" if self.key else str(self.path)

    def __lt__(self, other: "FeatureFile") -> bool:
        return (self.path, self.key, self.frames) < (other.path, other.key, other.frames)

    @property
    def source(self) -> list[object]:
        """All that decides its rows while the file stays the same, as JSON values."""
        return [str(self.path.absolute()), self.channels_first, self.key, self.frames, self.reading]

    @property
    def name(self) -> str:
        """It does not change when the folder moves."""
        return (self.key or self.path.stem) + "".join(f":{frame}" for frame in self.frames)


@dataclass(frozen=True)
class Span:
    """Some rows of a feature file.

    :param file: the file.
    :param start: the first row.
    :param stop: the row after the last, or None for the file's end.
    :param slack: by how many rows `stop` may pass the file's end.
    :param where: the place in the annotations that it came from, for messages.
    """

    file: FeatureFile
    start: int = 0
    stop: int | None = None
    slack: int = field(default=0, compare=False, repr=False)
    where: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True)
class Item:
    """Anything that becomes one sample. Each kind of item is a frozen dataclass with these fields first.

    :param task: the name of the task that it belongs to.
    :param view: a name in lower case, such as "ego".
    :param split: "train", "val" or "test".
    """

    task: str
    view: str
    split: str

    @property
    def place(self) -> tuple[str, str, str]:
        """The task, the view and the split."""
        return self.task, self.view, self.split

    def spans(self) -> tuple[Span, ...]:
        """The features that the sample needs."""
        raise NotImplementedError

    def class_ids(self) -> Sequence[int]:
        """The distinct classes that the sample shows, if it has any. `ByClass` and `shots` go by them."""
        return ()

    def renumbered(self, new_ids: Sequence[int]) -> Self:
        """The same sample with class c as `new_ids[c]`. A continued run needs it, to keep the old ids."""
        raise InputError(f"{type(self).__name__} has no renumbered(), so its classes cannot keep their ids. Write it.")


@dataclass(frozen=True)
class Video(Item):
    """One recording. `Layout.make_video` makes one and checks it. The first three fields are `Item`'s.

    :param name: its id in the data set.
    :param features: its feature file.
    :param rate: feature rows a second, where that is known.
    :param fps: the frame rate that frame numbers refer to.
    :param footage: its video file or folder of images. The default does not exist.
    :param columns: whatever else is known of it, such as the person. `ByColumn` makes tasks of any of these.
    :param take: videos of one take are synchronised views, so row t shows the same moment in each.
    :param array: where the footage is an HDF5 file, the path in it of the images [T, H, W, 3].
    """

    name: str
    features: FeatureFile
    rate: float | None = None
    fps: float | None = None
    footage: Path = field(default=Path("<no video file>"), repr=False)
    columns: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    take: str | None = field(default=None, compare=False, repr=False)
    array: str | None = field(default=None, compare=False, repr=False)

    def spans(self) -> tuple[Span, ...]:
        return (Span(self.features),)


@dataclass(frozen=True, eq=False)
class Timeline(Item):
    """A video with a class for each feature row. The first three fields are `Item`'s.

    :param video: the video.
    :param labels: class indices [T].
    :param where: the file that the labels came from, for messages.
    :param frames: the video's length in rows, where the data set states one.
    """

    video: Video
    labels: np.ndarray
    where: str
    frames: int | None = None

    def spans(self) -> tuple[Span, ...]:
        return self.video.spans()

    def class_ids(self) -> Sequence[int]:
        return np.flatnonzero(np.bincount(self.labels[self.labels != UNLABELLED])).tolist()

    def renumbered(self, new_ids: Sequence[int]) -> Self:
        return replace(self, labels=np.array(new_ids, dtype=self.labels.dtype)[self.labels])

    def only(self, classes: Collection[int]) -> Self:
        """The same video, with no label on the frames of other classes."""
        return replace(self, labels=np.where(np.isin(self.labels, list(classes)), self.labels, UNLABELLED))


@dataclass(frozen=True)
class Window(Item):
    """A stretch of video with its classes: a set for anticipation, a sequence for planning."""

    span: Span
    labels: tuple[int, ...]

    def spans(self) -> tuple[Span, ...]:
        return (self.span,)

    def class_ids(self) -> Sequence[int]:
        return list(dict.fromkeys(self.labels))

    def renumbered(self, new_ids: Sequence[int]) -> Self:
        return replace(self, labels=tuple(new_ids[label] for label in self.labels))


@dataclass(frozen=True)
class Segment(Item):
    """A labelled or narrated clip. The first three fields are `Item`'s.

    :param video: the video that it is part of.
    :param span: its feature rows.
    :param seconds: its start and end, where the frame rate is known.
    :param label: its class index.
    :param text: its narration, or else its class in words.
    """

    video: Video
    span: Span
    seconds: tuple[float, float] | None
    label: int
    text: str

    def spans(self) -> tuple[Span, ...]:
        return (self.span,)

    def class_ids(self) -> Sequence[int]:
        return (self.label,)

    def renumbered(self, new_ids: Sequence[int]) -> Self:
        return replace(self, label=new_ids[self.label])


@dataclass(frozen=True)
class Pair(Item):
    better: Span
    worse: Span
    references: tuple[Span, ...] = field(repr=False)
    """The clips that its reference is drawn from."""

    def spans(self) -> tuple[Span, ...]:
        return self.better, self.worse


def reference_spans(items: Iterable[Item]) -> list[Span]:
    """The reference clips of any pairs. Many pairs share one pool of references, which is listed once."""
    pools = {id(item.references): item.references for item in items if isinstance(item, Pair)}
    return [span for pool in pools.values() for span in pool]


@dataclass(frozen=True)
class Question(Item):
    """Which of the choices, all from other views, shows what the query shows?"""

    query: Segment
    choices: tuple[Segment, ...]
    answer: int

    def spans(self) -> tuple[Span, ...]:
        return tuple(clip.span for clip in (self.query, *self.choices))

    def class_ids(self) -> Sequence[int]:
        return self.query.class_ids()

    def renumbered(self, new_ids: Sequence[int]) -> Self:
        choices = tuple(choice.renumbered(new_ids) for choice in self.choices)
        return replace(self, query=self.query.renumbered(new_ids), choices=choices)


@dataclass(frozen=True)
class Narration:
    """Verbs that occur somewhere in feature rows [start, stop)."""

    start: int
    stop: int
    verbs: tuple[int, ...]


@dataclass(frozen=True)
class Query(Item):
    """A question in words about `clip`. The answer is a text, a moment, any number of moments, or a list of steps.

    Moments are in feature rows. `answers` has several people's texts, of which `answer` is the commonest.
    """

    clip: Span
    question: str
    answer: str = ""
    options: tuple[str, ...] = ()
    moment: tuple[float, float] | None = None
    steps: tuple[str, ...] = ()
    narrations: tuple[Narration, ...] = field(default=(), repr=False)
    answers: tuple[str, ...] = ()
    moments: tuple[tuple[float, float], ...] | None = None

    def spans(self) -> tuple[Span, ...]:
        return (self.clip,)

    def renumbered(self, new_ids: Sequence[int]) -> Self:
        heard = (replace(said, verbs=tuple(new_ids[verb] for verb in said.verbs)) for said in self.narrations)
        return replace(self, narrations=tuple(heard))


ItemT = TypeVar("ItemT", bound=Item, covariant=True)


@dataclass
class Records(Generic[ItemT]):
    """All the samples of one scenario.

    :param items: the samples of every task, view and split.
    :param classes: the names of the class indices.
    :param tasks: the tasks of the default stream, where that is not every task.
    :param notes: what was dropped or cut, with counts. Runs print and keep them.
    :param official: whether the samples are those of the CE4L benchmark.
    :param ordered: whether `tasks` is in a published order, which order seed 0 then keeps.
    :param classes_as_read: the benchmark's argument of that name, for its stream.
    :param published_order: the classes by the data set's own ids, if those do not follow the names. A seed of
        `ByClass` permutes this list.
    """

    items: list[ItemT]
    classes: list[str] = field(default_factory=list)
    tasks: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    official: bool = False
    ordered: bool = False
    classes_as_read: bool = False
    published_order: Sequence[str] = ()

    def with_classes(self, classes: list[str]) -> "Records[ItemT]":
        """The same samples, with their classes numbered by their places in `classes`."""
        ids = {name: number for number, name in enumerate(classes)}
        new_ids = [ids[name] for name in self.classes]
        unchanged = new_ids == list(range(len(new_ids)))
        items = self.items if unchanged else [item.renumbered(new_ids) for item in self.items]
        return replace(self, items=items, classes=classes)

    def note(self, count: int, what: str) -> None:
        """Add the note "<count> <what>", unless the count is 0."""
        if count:
            self.notes.append(f"{count:,} {what}")
