"""Decoding a video file in order, with PyAV."""

import string
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import av.logging

from ...errors import InputError
from .damage import LOG, Audit, container_errors, damaged
from .pictures import Orientation, Picture, require_short_enough

JUMP_SECONDS = 10
"""In a format whose clock may jump, a longer step is a jump and not a pause. The ffmpeg program draws this line."""
USUAL_RATE = 25
"""What FFmpeg assumes of a stream that states none."""


class _Clock:
    """When a player shows each frame, in seconds from the start of the earliest stream."""

    def __init__(self, container: Any, stream: Any) -> None:
        flags = av.format.Flags(container.format.flags)
        self._tick = float(stream.time_base)
        self._may_jump = av.format.Flags.ts_discont in flags
        # These store only the order of decoding. What FFmpeg calls a frame's pts there is a guess, often out of order.
        self._by_dts = av.format.Flags.no_timestamps in flags or container.format.name in ("avi", "asf")
        # What lies before zero, such as an audio encoder's lead-in, is not played.
        self._zero = None if container.start_time is None else max(0, container.start_time) / av.time_base
        if stream.start_time is not None and stream.start_time < 0 and self._may_jump:
            self._zero = container.start_time / av.time_base  # Its clock wraps around within the file.
        self._shift: float | None = None
        self._first_packet: float | None = None
        self._step = 1 / float(stream.guessed_rate or USUAL_RATE)
        self._start: float | None = None

    def see(self, packet: av.Packet) -> None:
        if self._first_packet is None and packet.dts is not None:
            self._first_packet = packet.dts * self._tick

    def _first_shift(self, stamp: float) -> float:
        if self._zero is None:
            return -stamp
        if self._by_dts and self._first_packet is not None:  # The decoder's delay is no part of the video.
            return self._first_packet - stamp - self._zero
        return -self._zero

    def place(self, frame: av.VideoFrame) -> tuple[float, float]:
        """The next frame's start, and its end if it turns out to be the last."""
        expected = 0.0 if self._start is None else self._start + self._step
        ticks = frame.dts if self._by_dts else frame.pts
        if ticks is None:
            start = expected
        else:
            stamp = ticks * self._tick
            if self._shift is None:
                self._shift = self._first_shift(stamp) if self._start is None else expected - stamp
            start = stamp + self._shift
            if self._may_jump and self._start is not None and not -0.1 < start - self._start < JUMP_SECONDS:
                self._shift += expected - start
                start = expected
        if self._start is not None:
            start = max(start, self._start)
            self._step = start - self._start or self._step
        if frame.duration and not (self._by_dts and self._start is not None):
            self._step = frame.duration * self._tick
        self._start = start
        return start, start + self._step


class _OpenFile:
    """A video file with its main picture stream."""

    def __init__(self, path: Path, container: Any) -> None:
        self.path = path
        self.container = container
        moving = [s for s in container.streams.video if av.stream.Disposition.attached_pic not in s.disposition]
        if not moving:
            raise InputError(f"{path}: has no video stream. Replace it with the video.")
        best = container.streams.best("video")
        self.stream = best if best in moving else moving[0]
        if self.stream.codec_context is None:
            raise InputError(f"{path}: is in a codec that FFmpeg cannot decode. Export it again as H.264.")

    @property
    def stated_seconds(self) -> float | None:
        """By the header. None where that may be wrong, since the clock may jump."""
        if av.format.Flags.ts_discont in av.format.Flags(self.container.format.flags):
            return None
        if self.stream.duration:
            return float(self.stream.duration * self.stream.time_base)
        if not self.container.duration:
            return None
        from_zero = self.container.format.name.startswith("matroska")  # Its length is where it ends.
        return (self.container.duration - from_zero * (self.container.start_time or 0)) / av.time_base

    def packets(self) -> Iterator[av.Packet]:
        """Those of the picture stream. All the streams are checked on the way."""
        audit = Audit(self.path, self.container, self.stream)
        packets = self.container.demux()
        while True:
            with av.logging.Capture() as log:
                packet = next(packets, None)
            if errors := container_errors(log, self.container):
                raise damaged(self.path, errors[0])
            if packet is None:
                break
            audit.see(packet)
            if packet.stream is self.stream and packet.size:
                yield packet
        audit.finish()


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        return set(file.read(64)) <= set(string.printable.encode())


@contextmanager
def _opened(path: Path) -> Iterator[_OpenFile]:
    if not path.is_file():
        raise InputError(f"{path}: video is missing. Add it, or remove its rows from the annotations.")
    if path.stat().st_size == 0:
        raise InputError(f"{path}: video file is empty. Copy or download it again.")
    with LOG.switched_on():
        try:
            with av.logging.Capture() as log:
                container = av.open(str(path.absolute()), metadata_errors="replace")
        except PermissionError:
            raise InputError(f"{path}: may not be read. Change its permissions.") from None
        except av.FFmpegError:
            if _is_text(path):
                raise InputError(
                    f"{path}: is text and not a video, such as a web page or a Git LFS pointer. Fetch the video itself."
                ) from None
            if log:
                raise damaged(path, log[0][2]) from None
            raise InputError(f"{path}: is not a video, or its start is damaged. Replace it with the video.") from None
        with container:
            try:
                if errors := container_errors(log, container):
                    raise damaged(path, errors[0])
                yield _OpenFile(path, container)
            except av.FFmpegError as error:
                raise damaged(path, error.strerror or "it cannot be read") from None


def inspect_video_file(path: Path, rate: float = 0, quickly: bool = False) -> float:
    """Its seconds. Refuses a file that cannot be opened, that ends early, or that is too long at `rate` rows a second.

    It decodes nothing, so damaged pictures may pass. `quickly` reads no further than a header that states the length.
    """
    with _opened(path) as file:
        stated = file.stated_seconds
        require_short_enough(path, stated or 0, rate)
        if stated and quickly:
            return stated
        counted = 0.0
        for packet in file.packets():
            counted += float((packet.duration or 0) * packet.time_base)
            require_short_enough(path, 0 if stated else counted, rate)
        return stated or counted


def _decode(file: _OpenFile, clock: _Clock, threads: int) -> Generator[av.VideoFrame, None, None]:
    """A stream that was cut between key frames starts with packets that no player can show. They are passed over."""
    decoder = file.stream.codec_context
    # Fail where a player would paint over the damage. H.264 flags such frames, and would fail on a sound cut.
    if decoder.name != "h264":
        decoder.options = {"err_detect": "crccheck+explode"}
    decoder.thread_type = "AUTO"
    decoder.thread_count = threads
    broadcast = av.format.Flags.ts_discont in av.format.Flags(file.container.format.flags)
    started = False
    shown = False
    try:
        for packet in file.packets():
            clock.see(packet)
            started = started or packet.is_keyframe
            if not started:
                continue
            try:
                frames = decoder.decode(packet)
            except av.InvalidDataError:
                if broadcast and not shown:  # A recording may begin before the stream repeats its headers.
                    continue
                raise
            shown = shown or bool(frames)
            yield from frames
        yield from decoder.decode(None)
    finally:
        decoder.flush_buffers()  # Its threads must be at rest before the log is switched off.


def read_video_file(path: Path, threads: int = 1) -> Generator[Picture, None, None]:
    """Each picture ends where the next one starts, so each is given only once the next has been decoded."""
    with _opened(path) as file, ExitStack() as stack:
        clock = _Clock(file.container, file.stream)
        pixel_aspect = float(file.stream.sample_aspect_ratio or 1)
        waiting: Picture | None = None
        for frame in stack.enter_context(closing(_decode(file, clock, threads))):
            start, end = clock.place(frame)
            require_short_enough(path, end)
            if frame.is_corrupt:
                raise damaged(path, f"the picture at {start:.1f} seconds is broken")
            if waiting is not None:
                yield replace(waiting, end=start)
            orientation = Orientation.of(frame) if waiting is None else waiting.orientation
            waiting = Picture(frame, start, end, pixel_aspect, orientation)
        if waiting is None:
            raise damaged(path, "it has no picture that can be decoded")
        yield waiting
