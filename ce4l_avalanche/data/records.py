"""What the readers return. A record's repr holds no folder, so its digest survives moving the data."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

SPLITS = ("train", "val", "test")


@dataclass(frozen=True, repr=False)
class FeatureFile:
    path: Path
    channels_first: bool = False
    expected_rows: int | None = field(default=None, compare=False)
    """Roughly, where the data set states the video's length."""

    def __repr__(self) -> str:
        return self.path.stem


@dataclass(frozen=True)
class Span:
    """Rows [start, stop) of a feature file, or all of them. `stop` may pass the file's end by `slack` rows."""

    file: FeatureFile
    start: int = 0
    stop: int | None = None
    slack: int = field(default=0, compare=False, repr=False)
    where: str = field(default="", compare=False, repr=False)


@dataclass(frozen=True)
class Item:
    """Anything that becomes one sample."""

    task: str
    view: str
    split: str

    @property
    def place(self) -> tuple[str, str, str]:
        return self.task, self.view, self.split

    def spans(self) -> tuple[Span, ...]:
        """The features that the sample needs."""
        raise NotImplementedError


@dataclass(frozen=True)
class Video(Item):
    name: str
    features: FeatureFile
    rate: float | None = None
    """Feature rows a second."""
    fps: float | None = None
    """The frame rate that frame numbers refer to."""
    footage: Path = field(default=Path(), repr=False)

    def spans(self) -> tuple[Span, ...]:
        return (Span(self.features),)


@dataclass(frozen=True, repr=False, eq=False)
class Timeline(Item):
    """A video with one class for each feature row. `frames` is its length where the data set states one."""

    video: Video
    labels: np.ndarray
    where: str
    frames: int | None = None

    def spans(self) -> tuple[Span, ...]:
        return self.video.spans()

    def __repr__(self) -> str:
        return f"{self.video!r}{hashlib.sha256(self.labels.tobytes()).hexdigest()}"


@dataclass(frozen=True)
class Window(Item):
    """A stretch of video with its classes: a set for anticipation, a sequence for planning."""

    span: Span
    labels: tuple[int, ...]

    def spans(self) -> tuple[Span, ...]:
        return (self.span,)


@dataclass(frozen=True)
class Segment(Item):
    """A labelled or narrated clip. `seconds` is known only where the frame rate is."""

    video: Video
    span: Span
    seconds: tuple[float, float] | None
    label: int
    text: str

    def spans(self) -> tuple[Span, ...]:
        return (self.span,)


@dataclass(frozen=True)
class Pair(Item):
    better: Span
    worse: Span
    references: tuple[Span, ...] = field(repr=False)
    """The clips that its reference is drawn from."""

    def spans(self) -> tuple[Span, ...]:
        return self.better, self.worse


@dataclass(frozen=True)
class Question(Item):
    """Which of the choices, all from other views, shows what the query shows?"""

    query: Segment
    choices: tuple[Segment, ...]
    answer: int

    def spans(self) -> tuple[Span, ...]:
        return tuple(clip.span for clip in (self.query, *self.choices))


@dataclass(frozen=True)
class Narration:
    """Verbs that occur somewhere in feature rows [start, stop)."""

    start: int
    stop: int
    verbs: tuple[int, ...]


@dataclass(frozen=True)
class Query(Item):
    """A question in words about `clip`. The answer is a text, a moment (in feature rows) or a list of steps."""

    clip: Span
    question: str
    answer: str = ""
    options: tuple[str, ...] = ()
    moment: tuple[float, float] | None = None
    steps: tuple[str, ...] = ()
    narrations: tuple[Narration, ...] = field(default=(), repr=False)

    def spans(self) -> tuple[Span, ...]:
        return (self.clip,)


ItemT = TypeVar("ItemT", bound=Item, covariant=True)


@dataclass
class Records(Generic[ItemT]):
    """All the samples of one scenario.

    `tasks` is the default stream, where that is not every task. `notes` count what was dropped or cut.
    `official` says that the samples are those of the CE4L benchmark.
    """

    items: list[ItemT]
    classes: list[str] = field(default_factory=list)
    tasks: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    official: bool = False

    def note(self, count: int, what: str) -> None:
        if count:
            self.notes.append(f"{count:,} {what}")

    def digest(self) -> str:
        total = hashlib.sha256(repr(self.classes).encode())
        for item in self.items:
            total.update(repr(item).encode())
        return total.hexdigest()
