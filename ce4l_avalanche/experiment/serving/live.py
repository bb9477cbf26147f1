"""A finished run of segmentation on rows or pictures as they come."""

import itertools
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import ArrayLike

from ...data.features.containers import SUFFIXES
from ...data.video.camera import read_camera
from ...data.video.decoding import read_pictures
from ...errors import InputError
from ...evaluation.confidence import sureness
from ...messages import log
from ...models.live import LiveSegmenter

if TYPE_CHECKING:
    from .predict import TrainedRun

BEHIND_SECONDS = 2.0
"""So far behind a camera, the command says that it cannot keep up."""


class Live:
    """Labels a video's feature rows as they come. Joined, what `step` and `finish` return is a label for each row.

    Get it from the `run`'s `live()`. `unknown` has the scores of the labels that were last returned.

    The labels equal those that the run scores and `predict` gives. A step's time and memory do not grow with the video.
    After `teach` has added a class, call `reset`.
    """

    def __init__(self, run: "TrainedRun") -> None:
        if getattr(run.model, "lookahead", None) is None:
            raise InputError(
                f"{run.folder}: cannot run live. That takes a run of segmentation that was trained with a lookahead, "
                "as in --bind ContinualSegmentation.lookahead=2.0"
            )
        self._run = run
        self.reset()

    def reset(self) -> None:
        """Begin a new video, with the model as it is now."""
        self._stream = LiveSegmenter(self._run.model)  # type: ignore[arg-type]
        self._classes = list(self._run.classes)
        self._rows = 0
        self._labelled = 0
        self._decided: deque[tuple[str, float]] = deque()
        """One for each row, from the first that has not been returned."""
        self.unknown: list[float] = []

    def _labels(self, steps: list[torch.Tensor]) -> list[str]:
        for label, *sure in map(sureness, steps):
            answer = self._classes[label], float(self._run.model.slot.unknown(*sure))
            self._decided += [answer] * self._run.info["stride"]
        ready = [self._decided.popleft() for _ in range(min(len(self._decided), self._rows - self._labelled))]
        self._labelled += len(ready)
        self.unknown = [unknown for _, unknown in ready]
        return [label for label, _ in ready]

    def step(self, row: ArrayLike) -> list[str]:
        """Take the next `row` of features [C]. Returns the labels of the earliest rows that this settles, if any."""
        features = torch.from_numpy(np.array(row, np.float32))
        if features.shape != (width := self._run.model.width,):
            raise InputError(f"A row must be {width} numbers. This one has the shape {list(features.shape)}.")
        if not features.isfinite().all():
            raise InputError(f"Row {self._rows} has NaN or infinite features.")
        if self._classes != self._run.classes:
            raise InputError("The run has other classes now. Call reset() to go on with those.")
        is_seen = self._rows % self._run.info["stride"] == 0
        self._rows += 1
        return self._labels(self._stream.step(features.to(self._run.device)) if is_seen else [])

    def finish(self) -> list[str]:
        """End the video. Returns the labels of its last rows, and is ready for the next."""
        labels = self._labels(self._stream.finish())
        unknown = self.unknown
        self.reset()
        self.unknown = unknown
        return labels


def _rows(run: "TrainedRun", source: str, form: str | None, fps: float | None) -> Generator[np.ndarray, None, None]:
    """Of pictures, only the rows that the model sees are encoded."""
    if form is None and Path(source).suffix.lower() in SUFFIXES:
        yield from run.read([Path(source)], fps)[0].rows
        return
    pipeline = run.pipeline_for(Path(source))
    with closing(read_camera(source, form) if form else read_pictures(Path(source), fps)) as pictures:
        for number, crops in enumerate(pipeline.crops(pictures)):
            if number % run.info["stride"] == 0:
                row = pipeline.encode([crops])[0]
            yield row


def watch(run: "TrainedRun", source: str, form: str | None, fps: float | None) -> Iterator[dict[str, Any]]:
    """An event for each segment, as soon as its start is known. `at` is the video's time then, in seconds."""
    live = run.live()
    is_features = form is None and Path(source).suffix.lower() in SUFFIXES
    rate = (fps or run.info["rate"]) if is_features else run.pipeline_for(Path(source)).fps
    if not rate:
        raise InputError(f"{source}: its rows a second are not known. Give them with --fps.")
    began, warned = None, False
    seen, labelled, current = 0, itertools.count(), None

    def events(labels: list[str]) -> Iterator[dict[str, Any]]:
        nonlocal current
        for label, unknown, row in zip(labels, live.unknown, labelled, strict=False):
            if label != current:
                current = label
                event = {"start": row / rate, "label": label, "unknown": round(unknown, 3), "at": (seen - 1) / rate}
                yield event | ({"simulated": True} if run.results["simulated"] else {})

    with closing(_rows(run, source, form, fps)) as rows:
        for row in rows:
            began = time.monotonic() if began is None else began
            seen += 1
            yield from events(live.step(row))
            if not warned and (taken := time.monotonic() - began) > seen / rate + BEHIND_SECONDS:
                warned = True
                log.warning(
                    "Warning: this does not keep up with real time: %.1f s of video took %.1f s. Use a smaller "
                    "encoder, fewer rows a second or a GPU.", seen / rate, taken,
                )  # fmt: skip
    yield from events(live.finish())
