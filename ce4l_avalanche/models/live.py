"""A `Segmenter` with a lookahead, one step at a time. No part keeps more than a fixed number of steps."""

from collections import deque
from typing import Any

import torch
from torch import Tensor

from ..errors import InputError
from ..parts import name_of
from .base import Features
from .running import Centring, RunningMean
from .segmenter import Segmenter
from .step_order import FixedLag, on_the_path


class _ByReadout:
    def __init__(self, model: Segmenter) -> None:
        self._model = model
        slot: Any = model.slot
        self._slot = slot
        self._centred = Centring(self._slot.arguments["centre"])
        offset, reach = slot.windows[0]
        self._recent: deque[Tensor] = deque(maxlen=reach - offset + 1 + self._slot.ahead)

    def _logits(self, back: int) -> Tensor:
        """Of the step so many before the latest."""
        recent = torch.stack(list(self._recent))
        described = self._slot.means_around(recent)(torch.tensor([len(recent) - 1 - back], device=recent.device))
        return self._model.from_scores(Features(self._slot.score(self._slot.lift(described))[None]), None)[0, 0, 0]

    def step(self, step: Tensor) -> list[Tensor]:
        self._recent.append(self._centred(step[None])[0])
        return [self._logits(self._slot.ahead)] if len(self._recent) > self._slot.ahead else []

    def finish(self) -> list[Tensor]:
        return [self._logits(back) for back in reversed(range(min(self._slot.ahead, len(self._recent))))]


class _ByHead:
    def __init__(self, model: Segmenter) -> None:
        head: Any = model.head
        if not hasattr(head, "stream"):
            raise InputError(f"The head {name_of(head)} has no stream(), so it cannot run live. See docs/live.md.")
        self._model = model
        self._head = head.stream()
        self._past = RunningMean()
        self._last: Tensor | None = None
        self._too_early = model.delay

    def step(self, step: Tensor) -> list[Tensor]:
        def head(steps: Tensor) -> Tensor:
            return self._head(steps[0]).view(1, -1, self._model.classes)

        self._last = step
        logits = self._model.through_slot(step[None], self._past(step[None]), head)[0, -1]
        self._too_early = max(self._too_early - 1, -1)
        return [logits] if self._too_early < 0 else []

    def finish(self) -> list[Tensor]:
        last = self._last
        return [] if last is None else [logits for _ in range(self._model.delay) for logits in self.step(last)]


class LiveSegmenter:
    """For one video. Joined, what `step` and `finish` give is the last stage of the model's output [T, classes]."""

    def __init__(self, model: Segmenter) -> None:
        self._model = model
        self._centred = Centring(model.centre)
        self._scorer = _ByReadout(model) if model.slot.replaces_head else _ByHead(model)
        self._decoder = None
        self._undecided: deque[Tensor] = deque()
        if (order := model.decoder_in_use()) is not None:
            self._factors, transitions = order.weights()
            self._decoder = FixedLag(transitions.cpu().numpy(), model.lag(decodes=True) or 0)

    def _with_labels(self, labels: list[int]) -> list[Tensor]:
        steps = (self._undecided.popleft()[None] for _ in labels)
        return [
            on_the_path(step, torch.tensor([label], device=step.device))[0]
            for label, step in zip(labels, steps, strict=True)
        ]

    def _decoded(self, steps: list[Tensor]) -> list[Tensor]:
        if self._decoder is None:
            return steps
        labels = []
        for logits in steps:
            self._undecided.append(log_p := self._model.evidence(logits))
            labels += self._decoder.step((self._factors * log_p.exp()).cpu().numpy())
        return self._with_labels(labels)

    @torch.no_grad()
    def step(self, features: Tensor) -> list[Tensor]:
        """One step [width] -> the logits [classes] of the step that this settles, if any."""
        return self._decoded(self._scorer.step(self._centred(features[None])[0]))

    @torch.no_grad()
    def finish(self) -> list[Tensor]:
        """Those of the last steps."""
        decided = self._decoded(self._scorer.finish())
        return decided + (self._with_labels(self._decoder.finish()) if self._decoder else [])
