"""The records of robot imitation."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .records import Item, Span, Video

CAMERAS = {"ego": "eye_in_hand_rgb", "exo": "agentview_rgb"}
"""The gripper's and the fixed one, with the names of their pictures in LIBERO's files."""
RECORDING_ATTRIBUTE = "ce4l_recording"
RECORDING_FORMAT = 1
"""`ce4l record` adds JSON under that name to a file's group `data`: its format, place, simulator, size and seed."""


@dataclass(frozen=True, eq=False)
class Demonstration:
    """One episode of T steps. Row t of the pictures and states shows the robot after action t.

    :param video: stands for the whole episode, with its name and task.
    :param cameras: by view, its pictures and their features.
    :param picture_size: their height and width.
    :param instruction: the task in words.
    :param actions: [T, A].
    :param states: by name, the arm's readings [T, S].
    :param recording: what `ce4l record` has noted of it, if it is from there.
    """

    video: Video
    cameras: Mapping[str, Video]
    picture_size: tuple[int, ...]
    instruction: str
    actions: np.ndarray
    states: Mapping[str, np.ndarray]
    recording: Mapping[str, Any] | None = None

    def chunks(self, length: int) -> np.ndarray:
        """The actions that follow each row but the last: [T - 1, length x A]. Past the end, the last one repeats."""
        steps = len(self.actions)
        places = np.arange(1, steps)[:, None] + np.arange(length)
        return self.actions[places.clip(max=steps - 1)].reshape(steps - 1, -1)


@dataclass(frozen=True)
class Step(Item):
    """One `row` of a `demonstration`, whose `video` it repeats."""

    video: Video
    row: int
    demonstration: Demonstration = field(compare=False, repr=False)

    def spans(self) -> tuple[Span, ...]:
        cameras = self.demonstration.cameras.values()
        return tuple(Span(camera.features, self.row, self.row + 1, where=self.video.name) for camera in cameras)


@dataclass(frozen=True)
class Start(Item):
    """An episode that a simulator will play. `video` only gives it a name."""

    video: Video
    number: int
    instruction: str

    def spans(self) -> tuple[Span, ...]:
        return ()
