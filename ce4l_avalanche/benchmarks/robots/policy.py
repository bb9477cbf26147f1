"""From what a robot senses to the model's input, and from the model's chunks to one action at a time."""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...data.video.picture_array import as_picture
from ...data.video.pipeline import Pipeline
from ...errors import InputError
from ...models.base import evaluating
from ...models.language.sentences import sentence_vector
from .simulator import Observation

FREQUENCIES = torch.pi * 2.0 ** torch.arange(-1, 5)
"""Of the sines and cosines that stand for a state. Their periods go from 4 down to 1/8, in metres or radians."""


def _normalised(values: Tensor) -> Tensor:
    return F.layer_norm(values, values.shape[-1:])


@dataclass(frozen=True)
class Senses:
    """What the model's input is made of. No part is scaled by statistics of the data, which would differ by task.

    Features and the instruction's mean token are each scaled to mean 0 and variance 1.

    :param cameras: the views that it sees.
    :param picture_size: their height and width in the demonstrations.
    :param states: by name, how many numbers each has.
    :param text_model: encodes the instruction.
    """

    cameras: Sequence[str]
    picture_size: Sequence[int]
    states: Mapping[str, int]
    text_model: str

    def scene(self, features: Mapping[str, np.ndarray], states: Mapping[str, np.ndarray]) -> Tensor:
        """Each camera's `features` [N, C] and the `states` [N, S] -> the input's first part [N, ...]."""
        parts = [_normalised(torch.tensor(features[camera], dtype=torch.float32)) for camera in self.cameras]
        for name in self.states:
            angles = (torch.tensor(states[name], dtype=torch.float32)[..., None] * FREQUENCIES).flatten(1)
            parts += [angles.sin(), angles.cos()]
        return torch.cat(parts, 1)

    def words(self, instruction: str) -> Tensor:
        """The input's second part."""
        return _normalised(sentence_vector(self.text_model, instruction))

    def _require_like_training(self, observation: Observation) -> None:
        shapes = dict.fromkeys(self.cameras, (*self.picture_size, 3)) | {name: (n,) for name, n in self.states.items()}
        for name, shape in shapes.items():
            found = np.asarray(observation[name]) if name in observation else None
            if found is None or found.shape != shape or (name in self.cameras and found.dtype != np.uint8):
                given = "missing" if found is None else f"{list(found.shape)} of {found.dtype}"
                wanted = f"{list(shape)} of uint8" if name in self.cameras else list(shape)
                raise InputError(f"An observation's {name} is {given}. As in the demonstrations, it must be {wanted}.")
            if name in self.states and not np.isfinite(found).all():
                raise InputError(f"An observation's {name} has NaN or infinity.")

    def observed(self, observations: Sequence[Observation], pipeline: Pipeline) -> Tensor:
        """`scene` of new `observations`, whose pictures go the way that `ce4l extract` took the demonstrations'."""
        for observation in observations:
            self._require_like_training(observation)
        pixels = (observation[camera] for camera in self.cameras for observation in observations)
        pictures = (as_picture(found, number, pipeline.fps) for number, found in enumerate(pixels))
        rows = np.split(pipeline.encode(list(pipeline.crops(pictures))), len(self.cameras))
        states = {name: np.stack([observation[name] for observation in observations]) for name in self.states}
        return self.scene(dict(zip(self.cameras, rows, strict=True)), states)


class Policy:
    """Acts in some episodes side by side. It looks, predicts a `chunk` of actions, plays them all, and looks again.

    An observation is a dict like that of `Simulator.show`. The actions are not clipped.

    :param model: from inputs [B, 1, width] to chunks [B, chunk x A].
    :param senses: make those inputs.
    :param pipeline: the images' encoder.
    :param chunk: the actions of one prediction.
    """

    def __init__(self, model: nn.Module, senses: Senses, pipeline: Pipeline, chunk: int) -> None:
        self.model = model
        self.senses = senses
        self.pipeline = pipeline
        self.chunk = chunk
        self._words: Tensor | None = None
        self._planned: deque[np.ndarray] = deque()

    def reset(self, instruction: str) -> None:
        """Begin new episodes, with the task in the words of this `instruction`."""
        self._words = self.senses.words(instruction)
        self._planned.clear()

    @property
    def looks(self) -> bool:
        """Whether the next `step` reads its observations. Otherwise they need not be made."""
        return not self._planned

    def step(self, observations: Sequence[Observation | None]) -> np.ndarray:
        """One of the `observations` for each of B episodes -> their actions [B, A]. None marks one that is over."""
        if self.looks:
            self._planned.extend(self._plan(observations))
        return self._planned.popleft()

    def _plan(self, observations: Sequence[Observation | None]) -> np.ndarray:
        if self._words is None:
            raise InputError("Call reset(instruction) before step().")
        if isinstance(observations, Mapping) or not any(observations):
            raise InputError("Give step() a list, with an observation for each episode.")
        under_way = {place: observation for place, observation in enumerate(observations) if observation is not None}
        device = next(self.model.parameters()).device
        scene = self.senses.observed(list(under_way.values()), self.pipeline.to(device))
        x = torch.cat([scene, self._words.expand(len(scene), -1)], 1)[:, None]
        with evaluating(self.model):
            chunks = self.model(x.to(device)).cpu().unflatten(1, (self.chunk, -1))
        if not chunks.isfinite().all():
            raise FloatingPointError("The policy's actions are not finite. Lower the learning rate.")
        actions = np.zeros((self.chunk, len(observations), chunks.shape[2]), np.float32)
        actions[:, list(under_way)] = chunks.transpose(0, 1).numpy()
        return actions

    def finish(self) -> None:
        """End the episodes. Any actions that are left of the last chunk are dropped."""
        self._words = None
        self._planned.clear()
