"""Telling a video file that ends early or is damaged from a sound one.

FFmpeg plays on through most damage, and stops quietly where a file does. Some faults show only in its log.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import av
import av.logging

from ...errors import InputError

END_SLACK_SECONDS = 0.2
"""By how much the packets may fall short of the length that the file states."""
_TS_PACKETS = ((188, 0), (192, 4), (204, 0))
"""Each kind's size, and how many of its bytes come before the sync byte."""
_TS_SYNC = 0x47
_BLANK_TAIL = 512
_HARMLESS = ("chapter", "timecode", "cover art")
"""Errors about these parts of a file leave its pictures alone."""


def damaged(path: Path, detail: str) -> InputError:
    return InputError(
        f"{path}: video is truncated or damaged ({detail.strip().rstrip('.')}). Copy or download it again."
    )


class _Log:
    """FFmpeg has one log for the whole process. It is on for as long as any video is being read."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._readers = 0
        self._undo = ExitStack()

    @contextmanager
    def switched_on(self) -> Iterator[None]:
        with self._lock:
            if not self._readers:
                self._undo.callback(av.logging.set_level, av.logging.get_level())
                self._undo.callback(av.logging.set_skip_repeated, av.logging.get_skip_repeated())
                quiet: Any = av.logging.Capture(local=False)  # For what the decoders' own threads log.
                self._undo.enter_context(quiet)
                av.logging.set_level(av.logging.ERROR)
                av.logging.set_skip_repeated(False)
            self._readers += 1
        try:
            yield
        finally:
            with self._lock:
                self._readers -= 1
                if not self._readers:
                    self._undo.close()


LOG = _Log()


def container_errors(log: list[tuple[int, str, str]], container: Any) -> list[str]:
    """What the demuxer has logged, as opposed to any decoder."""
    messages = [message for _, source, message in log if source == container.format.name]
    return [message for message in messages if not any(word in message.lower() for word in _HARMLESS)]


def _read(path: Path, start: int, size: int) -> bytes:
    """A negative `start` counts from the end."""
    with path.open("rb") as file:
        file.seek(start if start >= 0 else max(0, path.stat().st_size + start))
        return file.read(size)


def _transport_stream_is_whole(path: Path) -> bool:
    """It is packets of one size, each with the sync byte, up to its very end. FFmpeg skips over any others."""
    head = _read(path, 0, 4096)
    for size, lead in _TS_PACKETS:
        starts = [start for start in range(size) if set(head[start::size]) == {_TS_SYNC}]
        if starts:
            block = 4096 * size
            blocks = (_read(path, place, block) for place in range(starts[0], path.stat().st_size, block))
            in_step = all(set(data[::size]) == {_TS_SYNC} for data in blocks)
            return in_step and (path.stat().st_size - starts[0] + lead) % size == 0
    return True


def _avi_is_whole(path: Path) -> bool:
    """It is RIFF chunks, each as long as it says."""
    place = 0
    while (header := _read(path, place, 8)).startswith(b"RIFF"):
        length = int.from_bytes(header[4:], "little")
        if length in (0, 2**32 - 1):  # Written to a pipe, so it states none.
            return True
        place += 8 + length
    return place <= path.stat().st_size


_IS_WHOLE = {"mpegts": _transport_stream_is_whole, "avi": _avi_is_whole}
"""For the containers in which FFmpeg passes over a cut or a hole without a word."""


class Audit:
    """Watches a file's packets go by, and judges the file at its end."""

    def __init__(self, path: Path, container: Any, stream: Any) -> None:
        self._path = path
        self._container = container
        self._stream = stream
        self._kind = container.format.name
        self._indexed = len(stream.index_entries) if self._kind == "avi" else 0
        self._count = 0
        self._last_dts = 0
        self._last_second = 0.0
        self._doubted = 0
        """How many picture packets may still pass before a key frame must come."""

    def see(self, packet: av.Packet) -> None:
        if not packet.size:
            return
        ticks = max(packet.pts or 0, packet.dts or 0) + (packet.duration or 0)
        self._last_second = max(self._last_second, float(ticks * packet.time_base))
        if packet.is_corrupt and self._kind != "mpegts":
            raise damaged(self._path, "a packet is incomplete")
        if packet.stream is self._stream:
            self._count += 1
            self._last_dts = packet.dts or 0
            self._follow_breaks(packet)

    def _follow_breaks(self, packet: av.Packet) -> None:
        """Where transport streams were joined, FFmpeg flags the packets too. But then a key frame follows at once."""
        if packet.is_keyframe:
            self._doubted = 0
        elif self._doubted:
            self._doubted -= 1
            if not self._doubted:
                raise damaged(self._path, "packets are missing")
        elif packet.is_corrupt:
            self._doubted = 3

    def _stated_seconds(self) -> float | None:
        """The length in the file's header. None where FFmpeg only estimates one, or where there is a surer sign."""
        flags = av.format.Flags(self._container.format.flags)
        estimated = flags & (av.format.Flags.ts_discont | av.format.Flags.no_timestamps)
        if estimated or self._kind in (*_IS_WHOLE, "matroska,webm", "asf", "gif") or not self._container.duration:
            return None
        return self._container.duration / av.time_base

    def finish(self) -> None:
        stated = self._stated_seconds()
        if stated and self._last_second < stated - END_SLACK_SECONDS:
            raise damaged(self._path, f"it ends after {self._last_second:.1f} of {stated:.1f} seconds")
        if self._count < self._indexed:
            raise damaged(self._path, f"it holds {self._count} of the {self._indexed} frames in its index")
        if self._was_never_filled():
            raise damaged(self._path, "its end is blank")
        if self._kind in _IS_WHOLE and not _IS_WHOLE[self._kind](self._path):
            raise damaged(self._path, "part of its data is missing")

    def _was_never_filled(self) -> bool:
        """A download that reserves its space and then stops leaves zeros. In AVI they may also be padding."""
        flags = av.format.Flags(self._container.format.flags)
        is_raw = av.format.Flags.no_timestamps in flags or self._kind == "jpeg_pipe"
        is_short = self._kind == "avi" and self._last_dts + 1 < self._stream.frames
        return (is_raw or is_short) and not any(_read(self._path, -_BLANK_TAIL, _BLANK_TAIL))
