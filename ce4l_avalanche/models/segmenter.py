"""The model that labels every time step, and its loss."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import AdaptedModel, Features, log_probabilities, moved
from .heads import MSTCN
from .heads.contract import Head, build_head, require_shape, try_head, warn_of_quiet_fault

PADDING_LABEL = -100


class Padded(NamedTuple):
    """Videos of unequal length: `values` [B, T, C]. A batch of equal lengths is a plain tensor."""

    values: Tensor
    lengths: tuple[int, ...]

    def to(self, *args: Any, **kwargs: Any) -> "Padded":
        return moved(self, *args, **kwargs)


class Segmenter(AdaptedModel):
    """[B, T, width] -> logits [B, stages, T, classes]. The head gets one video at a time, and never any padding.

    :param width: the features' channels.
    :param classes: how many there are.
    :param head: makes a module from [B, T, width] to [B, T, classes] or [B, stages, T, classes].
    :param sizes: arguments for `MSTCN`, if that is the head.
    """

    chunks = 2
    dense = True

    def __init__(self, width: int, classes: int, head: Head = MSTCN, **sizes: int) -> None:
        super().__init__(nn.Identity(), build_head(head, width, classes, MSTCN, sizes), width)
        self.classes = classes
        # An even and an odd length. Neither equals the width or the classes, so swapped axes show.
        steps = next(even for even in (64, 66, 68) if {even, even + 1}.isdisjoint({width, classes}))
        for length in (steps, steps + 1):
            try_head(self.head, self._apply_head, (1, length, width))
        warn_of_quiet_fault(self.head, steps, width)

    def _apply_head(self, video: Tensor) -> Tensor:
        """[1, T, width] -> [1, stages, T, classes]"""
        output = self.head(video)
        steps = video.shape[1]
        require_shape(self.head, video, output, [(1, steps, self.classes), (1, "stages", steps, self.classes)])
        return output if output.ndim == 4 else output[:, None]

    def encode(self, x: Tensor | Padded) -> Features:
        return Features(x.values, lengths=x.lengths) if isinstance(x, Padded) else Features(x)

    def decode(self, features: Features, x: Any) -> Tensor:
        count, steps, _ = features.values.shape
        if count == 1 and features.lengths is None:
            return self._apply_head(features.values)
        outputs = []
        for video, length in zip(features.values, features.lengths or [steps] * count, strict=True):
            outputs.append(F.pad(self._apply_head(video[None, :length]), (0, 0, 0, steps - length)))
        return torch.cat(outputs)

    def distilled(self, output: Tensor) -> tuple[Tensor, ...]:
        return (output[:, -1],)

    def least_squares(self, design: Features, x: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        labelled = y != PADDING_LABEL
        return design.values[labelled], F.one_hot(y[labelled], self.classes).to(design.values)

    def from_scores(self, scores: Features, x: Any) -> Tensor:
        return log_probabilities(scores.values)[:, None]


def segmentation_loss(logits: Tensor, labels: Tensor, smoothing: float = 0.15) -> Tensor:
    """Sum over stages of cross-entropy + smoothing * mean(min((log p_t - log p_{t-1})^2, 16)), without padding."""
    stages = logits.shape[1]
    log_p = logits.log_softmax(-1)
    targets = labels[:, None].expand(-1, stages, -1)
    entropy = F.nll_loss(log_p.flatten(0, 2), targets.flatten(), ignore_index=PADDING_LABEL)
    entropy = torch.where((labels != PADDING_LABEL).any(), entropy, 0)  # The stride may skip a task's few frames.
    jumps = (log_p[:, :, 1:] - log_p[:, :, :-1].detach()).square().clamp(max=16).mean((1, 3))
    real = labels[:, 1:] != PADDING_LABEL
    return stages * (entropy + smoothing * (jumps * real).sum() / real.sum().clamp(min=1))
