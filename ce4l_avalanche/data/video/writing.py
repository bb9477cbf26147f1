"""Writing the rows of many videos to their files as they come, in memory that does not grow with their length."""

import os
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from ...errors import InputError
from ...messages import progress
from ..records import Video
from .pipeline import End, Pipeline, Rows, Source
from .provenance import FeatureFolder, describe_source


class _FeatureWriter:
    """Writes a video's rows as they come. They take the place of its feature file only when they are whole."""

    def __init__(self, video: Video, folder: FeatureFolder, source: dict[str, Any]) -> None:
        self._video = video
        self._folder = folder
        self._source = source
        self._partial = folder.file(video.features, ".partial")
        self._partial.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(folder.file(video.features, ".lock"))
        self._lock.acquire(timeout=0)
        self._file = self._partial.open("wb")
        self._shape = (0, 0)
        self._first_bad_row: int | None = None

    def _write_header(self) -> None:
        """NumPy pads it, so that it has the same length for any number of rows."""
        self._file.seek(0)
        np.lib.format.write_array_header_1_0(self._file, {"descr": "<f4", "fortran_order": False, "shape": self._shape})

    def add(self, rows: np.ndarray) -> None:
        finite = np.isfinite(rows).all(1)
        if self._first_bad_row is None and not finite.all():
            self._first_bad_row = self._shape[0] + int(finite.argmin())
        is_first = not self._shape[0]
        self._shape = (self._shape[0] + len(rows), rows.shape[1])
        if is_first:
            self._write_header()
        self._file.write(rows.astype("<f4").tobytes())

    def finish(self, times: np.ndarray, hdr: str | None) -> None:
        if self._first_bad_row is not None:
            raise InputError(f"{self._video.footage}: the encoder gives NaN or infinity for row {self._first_bad_row}.")
        self._write_header()
        self._file.flush()
        os.fsync(self._file.fileno())
        self._file.close()
        # The features go first: after a kill between the two, the old record makes them be extracted again.
        found = self._video.features.path
        target = found if found.suffix.lower() == ".npy" else found.with_suffix(".npy")
        target.parent.mkdir(parents=True, exist_ok=True)
        self._partial.replace(target)
        self._folder.write_record(self._video, self._source | {"hdr": hdr}, times)

    def close(self) -> None:
        self._file.close()
        self._partial.unlink(missing_ok=True)
        self._lock.release()


def _drop_if_stale(video: Video, folder: FeatureFolder) -> bool:
    """Features of a video that has since changed must not outlive a failure to replace them. Returns if any went."""
    record = folder.record(video.features)
    if record is None or not record.change(video) or not video.features.path.exists():
        return False
    video.features.path.unlink()
    return True


def _described(video: Video) -> dict[str, Any]:
    try:
        return describe_source(video)
    except OSError:  # Decoding it will say why.
        return {}


class _Writers:
    """Takes the pipeline's events, and keeps a writer for each video that is under way."""

    def __init__(self, videos: Sequence[Video], folder: FeatureFolder) -> None:
        self._videos = videos
        self._folder = folder
        # Taken before the decoding, so that a video that is replaced meanwhile counts as changed.
        self._sources = list(map(_described, videos))
        self._open: dict[int, _FeatureWriter] = {}
        self.failures: dict[int, str] = {}
        """Why each video that failed did, by its place."""

    def take(self, event: Rows | End) -> None:
        place = event.place
        video = self._videos[place]
        try:
            if place not in self.failures:
                self._write(event, video)
        except Timeout:
            self.failures[place] = f"{video.footage}: another process is extracting it. Give each its own --shard."
        except (IsADirectoryError, NotADirectoryError, FileExistsError) as error:
            self.failures[place] = (
                f"{video.footage}: its features cannot be written, since {error.filename} is in the way."
            )
        except InputError as error:
            self.failures[place] = str(error)
            if _drop_if_stale(video, self._folder):
                self.failures[place] += " The features of the file that it replaced were removed."
        if isinstance(event, End) and place in self._open:
            self._open.pop(place).close()

    def _write(self, event: Rows | End, video: Video) -> None:
        if isinstance(event, Rows):
            if event.place not in self._open:
                self._open[event.place] = _FeatureWriter(video, self._folder, self._sources[event.place])
            self._open[event.place].add(event.values)
        elif event.times is None:
            raise InputError(str(event.error))
        else:
            self._open[event.place].finish(event.times, event.hdr)

    def close(self) -> None:
        for writer in self._open.values():
            writer.close()


def write_features(videos: Sequence[Video], folder: FeatureFolder, pipeline: Pipeline) -> list[str]:
    """Returns why those that failed did."""
    with (
        closing(_Writers(videos, folder)) as writers,
        closing(pipeline.run([Source(video.footage, video.fps, video.array) for video in videos])) as events,
        progress(total=len(videos), desc="Extracting", unit="video", delay=0, leave=True) as bar,
    ):
        for event in events:
            writers.take(event)
            if isinstance(event, End):
                bar.update()
    return [writers.failures[place] for place in sorted(writers.failures)]
