"""From videos to rows of features. Several videos are decoded while the encoder works on batches of them all."""

import array
import queue
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ...errors import InputError, first_line, require_range
from .decoding import inspect_footage, read_pictures, sample_windows
from .encoders import Encoder, FindClass, load_encoder, weights_digest
from .picture_array import read_picture_array
from .pictures import HDR, Picture, Scaler, can_convert_hdr
from .preprocessing import Preprocessing

WINDOW_SECONDS = 2.0
MAX_WINDOW = 1024
MAX_DECODERS = 16


@dataclass(frozen=True)
class Window:
    """The frames that a video model sees for one row: `step` seconds apart, around the row's time or up to it."""

    frames: int
    step: float
    causal: bool

    @property
    def offsets(self) -> list[float]:
        before = self.frames - 1 if self.causal else self.frames // 2
        return [(place - before) * self.step for place in range(self.frames)]

    @classmethod
    def choose(cls, encoder: Encoder, frames: int | None, step: float | None, causal: bool) -> "Window | None":
        """From the options of `ce4l extract`. An image model has none."""
        require_range(1, MAX_WINDOW, window=frames)
        require_range(0.001, 60, step_seconds=step)
        if encoder.window is None:
            if frames or step or causal:
                raise InputError("This encoder takes single pictures. Leave out --window, --step-seconds and --causal.")
            return None
        if encoder.fixed_window and frames not in (None, encoder.window):
            raise InputError(f"This encoder takes exactly {encoder.window} frames. Leave out --window.")
        frames = frames or encoder.window
        return cls(frames, step or WINDOW_SECONDS / frames, causal)


class Source(NamedTuple):
    """A video file, a folder of images with its frame rate, or an HDF5 file with the name of an array of pictures."""

    path: Path
    folder_fps: float | None = None
    array: str | None = None


class Rows(NamedTuple):
    """The next rows [N, C] of the source at this place in the list."""

    place: int
    values: np.ndarray


class End(NamedTuple):
    """A source's last event: the start of each frame and the end of the last, or else why it failed."""

    place: int
    times: np.ndarray | None
    error: InputError | None = None
    hdr: str | None = None
    """Which kind it is, if any: HLG or PQ."""


class _Crops(NamedTuple):
    """The pictures [H, W, 3] of one row."""

    place: int
    pictures: list[np.ndarray]


class _Stopped(Exception):
    pass


class Pipeline:
    """An encoder with all that decides its rows.

    :param batch_size: frames in a batch. A video model gets as many whole windows as fit, and at least one.
    :param precision: the type in which the encoder computes. The rows are always float32.
    :param converts_hdr: whether HLG and PQ become ordinary colours.
    """

    def __init__(
        self,
        encoder: Encoder,
        preprocessing: Preprocessing,
        window: Window | None,
        fps: float,
        device: torch.device,
        batch_size: int = 32,
        precision: str = "float32",
        converts_hdr: bool = True,
    ) -> None:
        self.converts_hdr = converts_hdr and can_convert_hdr()
        self.encoder = encoder.to(device).eval()
        self.preprocessing = preprocessing
        self.window = window
        self.fps = fps
        self.device = device
        self.precision = precision
        self.rows_at_once = max(1, batch_size // (window.frames if window else 1))

    @classmethod
    def recorded(
        cls, encoder: Encoder, extraction: dict[str, Any], device: torch.device, batch_size: int = 32
    ) -> "Pipeline":
        """With the settings of an earlier extraction, whatever the encoder would choose today."""
        if "preprocessing" in extraction:
            preprocessing = Preprocessing(**extraction["preprocessing"])
        else:
            preprocessing = encoder.preprocessing.as_in_the_first_release()
        window = Window(**extraction["window"]) if extraction.get("window") else None
        precision = extraction.get("precision", "float16" if device.type == "cuda" else "float32")
        converts_hdr = extraction.get("converts_hdr", False)
        return cls(encoder, preprocessing, window, extraction["fps"], device, batch_size, precision, converts_hdr)

    @classmethod
    def of_extraction(cls, extraction: dict[str, Any], device: torch.device, find_class: FindClass) -> "Pipeline":
        """`recorded`, with the encoder and the weights that the `extraction` names."""
        weights = Path(extraction["weights"]) if extraction["weights"] else None
        if weights_digest(weights) != extraction["weights_sha256"]:
            raise InputError(f"{weights}: has changed since the training features were extracted. Restore it.")
        return cls.recorded(load_encoder(extraction["encoder"], weights, find_class), extraction, device)

    def to(self, device: torch.device) -> "Pipeline":
        if device != self.device:
            self.encoder.to(device)
            self.device = device
        return self

    def settings(self) -> dict[str, Any]:
        """For `recorded`."""
        window = self.window and asdict(self.window)
        return {
            "fps": self.fps,
            "preprocessing": asdict(self.preprocessing),
            "window": window,
            "precision": self.precision,
            "converts_hdr": self.converts_hdr,
        }

    def crops(self, pictures: Iterable[Picture]) -> Iterator[list[np.ndarray]]:
        """For each row, its pictures [H, W, 3]."""
        interpolation = self.preprocessing.interpolation if self.preprocessing.scaler == "ffmpeg" else "bilinear"
        scaler = Scaler(interpolation, self.converts_hdr)
        offsets = self.window.offsets if self.window else [0.0]
        return sample_windows(pictures, self.fps, offsets, lambda picture: self.preprocessing.crop(picture, scaler))

    def encode(self, crops: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
        """The pictures of B rows -> [B, C]."""
        lower = None if self.precision == "float32" else getattr(torch, self.precision)
        with torch.inference_mode(), torch.autocast(self.device.type, lower, enabled=lower is not None):
            pixels = self.preprocessing.normalise(torch.from_numpy(np.array(crops)).to(self.device))
            pixels = pixels if self.window else pixels[:, 0]
            rows = self.encoder(pixels)
        if not isinstance(rows, torch.Tensor) or rows.ndim != 2 or len(rows) != len(crops):
            found = list(rows.shape) if isinstance(rows, torch.Tensor) else f"a {type(rows).__name__}"
            raise InputError(
                f"The encoder turns {list(pixels.shape)} into {found}. It must give [{len(crops)}, channels]."
            )
        return rows.float().cpu().numpy()

    def try_once(self) -> None:
        """On noise, so that an encoder that cannot take this window, or is random, fails before anything is written."""
        frames = self.window.frames if self.window else 1
        shape = (*np.broadcast_to(self.preprocessing.size, 2).tolist(), 3)
        one, other = (list(row) for row in np.random.default_rng(0).integers(0, 256, (2, frames, *shape), np.uint8))
        try:
            alone = self.encode([one])[0]
            again = self.encode([one, other][: self.rows_at_once])[0]
        except (RuntimeError, ValueError, IndexError, TypeError, AssertionError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(
                f"The encoder fails on {frames} pictures of {list(shape[:2])}: {first_line(error)}"
            ) from error
        rounding = 0.01 if self.precision == "float32" else 0.1
        if np.isfinite(alone).all() and np.linalg.norm(alone - again) > rounding * np.linalg.norm(alone):
            raise InputError(
                "The encoder gives two different rows for the same picture. Switch off what is random in it, such as "
                "masking or dropout, and what depends on the rest of the batch."
            )

    def run(self, sources: Sequence[Source]) -> Generator[Rows | End, None, None]:
        """Each source's rows in order, and then its end. The sources' events interleave."""
        batch: list[_Crops] = []
        ends: list[End] = []
        with closing(_Decoders(self, sources)) as decoders:
            for event in decoders:
                if isinstance(event, End):
                    ends.append(event)
                else:
                    batch.append(event)
                if len(batch) == self.rows_at_once:
                    yield from self._rows(batch)
                    batch = []
                if not batch:  # Otherwise some rows of a source that has ended may still be waiting.
                    yield from ends
                    ends = []
        yield from self._rows(batch)
        yield from ends

    def _rows(self, batch: list[_Crops]) -> Iterator[Rows]:
        if batch:
            values = self.encode([crops.pictures for crops in batch])
            places = np.array([crops.place for crops in batch])
            yield from (Rows(place, values[places == place]) for place in dict.fromkeys(places.tolist()))

    def rows_of(self, sources: Sequence[Source]) -> list[np.ndarray]:
        """Each source's features [T, C], in memory."""
        parts: list[list[np.ndarray]] = [[] for _ in sources]
        with closing(self.run(sources)) as events:
            for event in events:
                if isinstance(event, Rows):
                    parts[event.place].append(event.values)
                elif event.error:
                    raise event.error
        return [np.concatenate(found) for found in parts]


class _Decoders:
    """Threads that each decode one source at a time. A bounded queue holds them back when the encoder is slower."""

    def __init__(self, pipeline: Pipeline, sources: Sequence[Source]) -> None:
        self._pipeline = pipeline
        self._count = len(sources)
        self._waiting: queue.SimpleQueue[tuple[int, Source]] = queue.SimpleQueue()
        for numbered in enumerate(sources):
            self._waiting.put(numbered)
        self._events: queue.Queue[_Crops | End] = queue.Queue(2 * pipeline.rows_at_once)
        self._stop = threading.Event()

        cores = min(torch.get_num_threads(), MAX_DECODERS)
        count = max(1, min(cores, len(sources)))
        self._threads_each = cores // count
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(count)]
        for thread in self._threads:
            thread.start()

    def __iter__(self) -> Iterator[_Crops | End]:
        ended = 0
        while ended < self._count:
            event = self._events.get()
            ended += isinstance(event, End)
            yield event

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _put(self, event: _Crops | End) -> None:
        while not self._stop.is_set():
            with suppress(queue.Full):
                return self._events.put(event, timeout=0.1)
        raise _Stopped

    def _work(self) -> None:
        with suppress(queue.Empty, _Stopped):
            while True:
                place, source = self._waiting.get_nowait()
                try:
                    end = self._decode(place, source)
                except InputError as error:
                    end = End(place, None, error)
                except _Stopped:
                    raise
                except Exception as error:  # Whatever one video does, the others go on.
                    cause = f"{type(error).__name__}: {first_line(error)}"
                    end = End(
                        place, None, InputError(f"{source.path}: cannot be decoded ({cause}). Export it as H.264.")
                    )
                self._put(end)

    def _pictures(self, source: Source) -> Generator[Picture, None, None]:
        if source.array:
            return read_picture_array(source.path, source.array, self._pipeline.fps)
        inspect_footage(source.path, source.folder_fps, self._pipeline.fps, quickly=True)
        return read_pictures(source.path, source.folder_fps, self._threads_each)

    def _decode(self, place: int, source: Source) -> End:
        times = array.array("d")
        curves = set()

        def timed(pictures: Iterable[Picture]) -> Iterator[Picture]:
            for picture in pictures:
                if self._stop.is_set():
                    raise _Stopped
                times[-1:] = array.array("d", [picture.start, picture.end])  # It starts where the last one ended.
                curves.add(picture.frame.color_trc)
                yield picture

        with closing(self._pictures(source)) as pictures:
            for crops in self._pipeline.crops(timed(pictures)):
                self._put(_Crops(place, crops))
        return End(place, np.array(times), hdr=next((HDR[curve] for curve in curves if curve in HDR), None))
