"""What all the importers gather."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote

from ...errors import InputError
from ..finding import spellings
from ..text.fields import safe_id

POINT = "point events, which have no length"


class Event(NamedTuple):
    """A labelled part of a video, in `seconds`, in `frames` from 0, or in both. The ends are exclusive.

    A tier is one kind of label, where a tool has several.
    """

    video: str
    label: str
    seconds: tuple[float, float] | None = None
    frames: tuple[int, int] | None = None
    tier: str = ""
    subject: str = ""


@dataclass
class Import:
    """The options of `ce4l import`, and what has been read so far."""

    out: Path
    fps: float | None = None
    first_frame: int | None = None
    events: list[Event] = field(default_factory=list)
    left_out: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By tier and cause."""
    splits: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    _media: dict[str, str] = field(default_factory=dict)

    def video(self, media: str, where: str, is_url: bool = False) -> str:
        """The id of a media file: its name without the suffix."""
        path = PureWindowsPath(unquote(media) if is_url else media)
        name = safe_id(spellings(path.name)[-1], where)
        if not name:
            raise InputError(f"{where}: names no video. Add the media file in the tool, and export again.")
        if path.parent.name and self._media.setdefault(name, path.parent.name) != path.parent.name:
            raise InputError(
                f"{where}: there is a video {name!r} in the folders {self._media[name]} and {path.parent.name}. "
                "Give each a name of its own."
            )
        return name

    def leave_out(self, cause: str, tier: str = "", count: int = 1) -> None:
        self.left_out[tier, cause] += count

    def add(self, event: Event) -> None:
        start, end = event.frames or event.seconds or (0, 0)
        if not event.label.strip():
            self.leave_out("segments with no label", event.tier)
        elif start == end:
            self.leave_out(POINT, event.tier)
        elif not 0 <= start < end < float("inf"):
            self.leave_out("segments that end before they start, or start before their video", event.tier)
        else:
            self.events.append(event._replace(label=" ".join(event.label.split())))

    def add_frames(self, event: Event, fps: float | None) -> None:
        """With its seconds too, if the rate that the frames count in is known."""
        assert event.frames is not None
        self.add(event._replace(seconds=(event.frames[0] / fps, event.frames[1] / fps)) if fps else event)
