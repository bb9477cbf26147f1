"""What `ce4l extract` records beside the features that it writes.

extraction.json holds the folder's settings. ce4l-records/ holds a .json and a .times file for each video, where no
video's name can collide with anything. Format 2 does not convert HDR. In format 1, a video's record is <video>.json
beside its features, and there is no preprocessing. Such folders keep their extraction.json until they are redone.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import InputError, some
from ...files import atomic, read_versioned, write_json
from ..records import FeatureFile, Video
from .image_folder import images_in
from .pictures import TIME_SLACK

EXTRACTION_FILE = "extraction.json"
EXTRACTION_FORMAT = 3
RECORDS = "ce4l-records"
_SAMPLES, _SAMPLE_BYTES = 64, 65_536


def read_extraction(folder: Path) -> dict[str, Any] | None:
    """The settings of the features in a folder, or None if they came from elsewhere."""
    path = folder / EXTRACTION_FILE
    if not path.exists():
        return None
    extraction = read_versioned(path, EXTRACTION_FORMAT)
    if "encoder" not in extraction:
        raise InputError(f"{path}: names no encoder, so these features cannot be used. Extract into a new folder.")
    return extraction


def _files_of(footage: Path) -> list[Path]:
    return sorted(images_in(footage)) if footage.is_dir() else [footage]


def source_stamp(footage: Path) -> list[int]:
    """Its size and the time of its last change."""
    statuses = [file.stat() for file in _files_of(footage)]
    return [sum(status.st_size for status in statuses), max((status.st_mtime_ns for status in statuses), default=0)]


def footage_digest(footage: Path) -> str:
    """Of 64 evenly spread samples, since a copied data set is compared by this before every run."""
    total = hashlib.sha256()
    files = _files_of(footage)
    for file in files[:: max(1, len(files) // _SAMPLES)]:
        last = max(0, file.stat().st_size - _SAMPLE_BYTES)
        with file.open("rb") as stream:
            for place in np.linspace(0, last, min(_SAMPLES, last // _SAMPLE_BYTES + 2), dtype=int):
                stream.seek(place)
                total.update(stream.read(_SAMPLE_BYTES))
    return total.hexdigest()


def describe_source(video: Video) -> dict[str, Any]:
    """By this a change of the footage is noticed later."""
    return {"source": source_stamp(video.footage), "digest": footage_digest(video.footage)}


@dataclass
class VideoRecord:
    """What is known of the extraction of one video."""

    stored: dict[str, Any]

    @property
    def decoded_the_old_way(self) -> bool:
        """The first release fetched frames at random with decord, which gets wrong ones from many files."""
        return self.stored["format"] == 1

    @property
    def folder_format(self) -> int:
        """That of the extraction.json whose settings it was made with."""
        return self.stored.get("folder_format", 1)

    def change(self, video: Video) -> str | None:
        """How the footage differs from what was extracted. None if it does not, or is no longer there."""
        if not video.footage.exists():
            return None
        if video.footage.is_dir() and video.fps != self.stored["video_fps"]:
            return "was given another fps"
        size, time = source_stamp(video.footage)
        if [size, time] == self.stored["source"]:
            return None
        if size == self.stored["source"][0]:
            if "digest" not in self.stored:
                return "has another time stamp, and may have changed"
            if self.stored["digest"] == footage_digest(video.footage):
                return None
        return "has changed"


class FeatureFolder:
    """A folder of features, with the records of any extraction into it."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.extraction = read_extraction(path)

    def file(self, features: FeatureFile, suffix: str) -> Path:
        """A record is named after the feature file, and not the id, which may be in another case or Unicode form."""
        inside = features.path.is_relative_to(self.path)  # A user's layout may keep its features elsewhere.
        name = features.path.relative_to(self.path) if inside else features.path.name
        return (self.path / RECORDS / name).with_suffix(suffix)

    def record(self, features: FeatureFile) -> VideoRecord | None:
        for path in (self.file(features, ".json"), features.path.with_suffix(".json")):
            if path.is_file() and "source" in (stored := read_versioned(path, EXTRACTION_FORMAT)):
                return VideoRecord(stored)
        return None

    def write_record(self, video: Video, source: dict[str, Any], times: np.ndarray) -> None:
        """`times` are the start of each frame, and then the end of the last."""
        assert self.extraction is not None
        with atomic(self.file(video.features, ".times")) as partial, partial.open("wb") as file:
            np.save(file, times)
        average = (len(times) - 1) / max(times[-1] - times[0], TIME_SLACK)
        fps = video.fps if video.footage.is_dir() else round(float(average), 6)
        record = {"format": EXTRACTION_FORMAT, "folder_format": self.extraction["format"], "video_fps": fps}
        write_json(self.file(video.features, ".json"), record | source)

    def frame_times(self, features: FeatureFile) -> np.ndarray | None:
        """As given to `write_record`. None for a video that was decoded the old way."""
        path = self.file(features, ".times")
        if not self.file(features, ".json").exists():
            return None
        try:
            return np.load(path, allow_pickle=False)
        except (OSError, ValueError, EOFError):
            raise InputError(f"{path}: is missing or damaged. Run `ce4l extract` again.") from None

    def review(self, videos: list[Video]) -> tuple[list[str], list[str]]:
        """Notes on the features that may be wrong, and problems with those that cannot be used together."""
        if self.extraction is None:
            return [], []
        records = {video: record for video in videos if (record := self.record(video.features))}
        changes = [f"{video.footage.name} {how}" for video, r in records.items() if (how := r.change(video))]
        old = [video.name for video, record in records.items() if record.decoded_the_old_way]
        left = [video.name for video, record in records.items() if record.folder_format != self.extraction["format"]]
        notes, problems = [], []
        if changes:
            notes.append(
                f"{len(changes):,} videos differ from those that their features were extracted from: "
                f"{some(list(dict.fromkeys(changes)))}. To bring them up to date, repeat the `ce4l extract` command"
            )
        if hdr := [video.name for video, record in records.items() if record.stored.get("hdr")]:
            done = "were converted to ordinary colours"
            if not self.extraction.get("converts_hdr"):
                done = "look washed out to the encoder. `ce4l extract --redo` converts them, given PyAV with FFmpeg 8"
            notes.append(f"{len(hdr):,} videos are HDR ({some(hdr)}), and {done}")
        if left:
            problems.append(
                f"{self.path}: was only partly redone, so {some(left)} would have other preprocessing than the rest. "
                "Run `ce4l extract` again."
            )
        elif old:
            notes.append(
                f"{len(old):,} videos were decoded the old way, which gives wrong frames for some files, such as HEVC "
                f"from a phone: {some(old)}. `ce4l extract --redo` extracts them again"
            )
        return notes, problems


def frame_second(times: np.ndarray, frame: int, rate: float) -> float:
    """When a frame starts. Frames past the end go on at the average rate. `rate` is the features' rows a second."""
    last = len(times) - 1
    second = float(times[min(frame, last)] + max(0, frame - last) * (times[-1] - times[0]) / last)
    on_a_row = round(second * rate) / rate
    return on_a_row if abs(second - on_a_row) <= TIME_SLACK else second
