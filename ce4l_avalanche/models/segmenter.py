"""The model that labels every time step, and its loss."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..parts import class_of, parameters
from .base import AdaptedModel, Features, moved, padded
from .heads import MSTCN
from .heads.contract import Head, build_head, require_causal, require_shape, try_head, warn_of_quiet_fault
from .running import Centring, RunningMean
from .step_order import StepOrder

PADDING_LABEL = -100
"""It equals the data's `UNLABELLED`, so neither padding nor an unlabelled frame counts."""
DECODERS_SHARE = 0.4
"""Of a lookahead."""


class Padded(NamedTuple):
    """Videos of unequal length: `values` [B, T, C]. A batch of equal lengths is a plain tensor."""

    values: Tensor
    lengths: tuple[int, ...]

    def to(self, *args: Any, **kwargs: Any) -> "Padded":
        return moved(self, *args, **kwargs)


def _videos(batch: Tensor, lengths: tuple[int, ...] | None) -> list[tuple[Tensor, int | None]]:
    """Each video of a `batch` [B, T, ...] with its length, which is None if there is no padding."""
    return list(zip(batch, lengths or [None] * batch.shape[0], strict=True))


class Segmenter(AdaptedModel):
    """[B, T, width] -> logits [B, stages, T, classes]. The head gets one video at a time, and never any padding.

    :param width: the features' channels.
    :param classes: how many there are.
    :param head: makes a module from [B, T, width] to [B, T, classes] or [B, stages, T, classes].
    :param centre: the share of each video's mean feature that is subtracted from its steps.
    :param viterbi: in evaluation, add a last stage whose best classes are the Viterbi path. `order` has the counts.
    :param lookahead: the most steps after a step that may change its output. None is all.
    :param sizes: arguments for `MSTCN`, if that is the head.
    """

    chunks = 2
    dense = True
    coarseness = 1.0
    """How many times as far apart as usual its steps are, for a readout's windows."""

    def __init__(
        self,
        width: int,
        classes: int,
        head: Head = MSTCN,
        *,
        centre: float = 0.0,
        viterbi: bool = False,
        lookahead: int | None = None,
        **sizes: int,
    ) -> None:
        if lookahead is not None and "causal" in parameters(class_of(head)):
            head = partial(head, causal=True)
        super().__init__(nn.Identity(), build_head(head, width, classes, MSTCN, sizes), width)
        self.classes = classes
        self.centre = centre
        self.order = StepOrder(classes) if viterbi else None
        self.counts_labels = viterbi
        # An even and an odd length. Neither equals the width or the classes, so swapped axes show.
        steps = next(even for even in (64, 66, 68) if {even, even + 1}.isdisjoint({width, classes}))
        for length in (steps, steps + 1):
            try_head(self.head, self._apply_head, (1, length, width))
        warn_of_quiet_fault(self.head, steps, width)
        self.lookahead = lookahead
        if lookahead is not None:
            require_causal(self.head, self._apply_head, steps, width)
            self.chunks = 1

    def lag(self, decodes: bool) -> int | None:
        """The steps of the lookahead that go to the decoder. The head or the readout has the rest."""
        return None if self.lookahead is None else int(DECODERS_SHARE * self.lookahead) * decodes

    @property
    def delay(self) -> int:
        """A causal head learns to give each step's logits so many steps late."""
        return (self.lookahead or 0) - (self.lag(self.order is not None) or 0)

    def _apply_head(self, video: Tensor) -> Tensor:
        """[1, T, width] -> [1, stages, T, classes]"""
        output = self.head(video)
        steps = video.shape[1]
        require_shape(self.head, video, output, [(1, steps, self.classes), (1, "stages", steps, self.classes)])
        return output if output.ndim == 4 else output[:, None]

    def encode(self, x: Tensor | Padded) -> Features:
        values, lengths = x if isinstance(x, Padded) else (x, None)
        if self.centre and self.lookahead is not None:
            values = torch.stack([Centring(self.centre)(video) for video in values])
        elif self.centre:
            means = [video[:length].mean(0) for video, length in _videos(values, lengths)]
            values = values - self.centre * torch.stack(means)[:, None]
        return Features(self.encoder(values), lengths=lengths)

    def through_slot(self, steps: Tensor, past: Tensor, head: Callable[[Tensor], Tensor]) -> Tensor:
        """The slot takes each of the `steps` [N, C] alone, so it cannot look ahead. `head` gives [N, stages, K]."""
        features = self.slot(Features(steps[:, None], past=past))
        return self.slot.after_head(head(features.values[:, 0])[:, :, None], features)[:, :, 0]

    def _predict(self, x: Tensor | Padded) -> Tensor:
        if self.lookahead is None or self.slot.replaces_head:
            return super()._predict(x)
        features = self.encode(x)
        cut = (video[:length] for video, length in _videos(features.values, features.lengths))
        videos = [torch.cat([video, video[-1:].expand(self.delay, -1)]) for video in cut]
        lengths = [video.shape[0] for video in videos]

        def head(steps: Tensor) -> Tensor:
            parts = steps.split(lengths) if len(lengths) > 1 else [steps]
            return torch.cat([self._apply_head(video[None])[0].transpose(0, 1) for video in parts])

        logits = self.through_slot(torch.cat(videos), torch.cat([RunningMean()(video) for video in videos]), head)
        if not torch.compiler.is_compiling():
            self.slot.keep_routes(torch.tensor(lengths).cumsum(0) - 1)
        by_video = logits.split(lengths) if len(lengths) > 1 else [logits]
        return padded([video[self.delay :] for video in by_video]).transpose(1, 2)

    def evidence(self, logits: Tensor) -> Tensor:
        """The log probabilities that a decoder takes. A regression's estimates shrink where it is unsure."""
        logits = self.trained_part(logits.detach())
        return logits.log_softmax(-1) if self.slot.gives_logits or not self.slot.replaces_head else logits

    def count_labels(self, y: Tensor) -> None:
        assert self.order is not None
        self.order.count(y)

    def decoder_in_use(self) -> StepOrder | None:
        """A method's own comes before the scenario's."""
        return None if self.training else getattr(self.slot, "order", None) or self.order

    def forward(self, x: Tensor | Padded) -> Tensor:
        """Features [B, T, width] -> logits [B, stages, T, classes]. The last stage's best class is the prediction."""
        output = super().forward(x)
        decoder = self.decoder_in_use()
        if decoder is None:
            return output
        videos = _videos(self.evidence(output[:, -1]), x.lengths if isinstance(x, Padded) else None)
        paths = [decoder(video[:length], self.lag(decodes=True)) for video, length in videos]
        decoded = self._with_untrained(padded(paths)[:, None])
        return decoded if self.slot.replaces_head else torch.cat([output, decoded], 1)

    def decode(self, features: Features, x: Any) -> Tensor:
        count, steps, _ = features.values.shape
        if count == 1 and features.lengths is None:
            return self._apply_head(features.values)
        outputs = []
        for video, length in zip(features.values, features.lengths or [steps] * count, strict=True):
            outputs.append(F.pad(self._apply_head(video[None, :length]), (0, 0, 0, steps - length)))
        return torch.cat(outputs)

    def undecoded(self, output: Tensor) -> Tensor:
        return output[:, :-1] if self.decoder_in_use() and not self.slot.replaces_head else output

    def distilled(self, output: Tensor) -> tuple[Tensor, ...]:
        """The head's last stage. Decoding plays no part in training."""
        return (self.trained_part(self.undecoded(output)[:, -1]),)

    def least_squares(self, design: Features, x: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        labelled = y != PADDING_LABEL
        return design.values[labelled], F.one_hot(y[labelled], self.classes).to(design.values)

    def from_scores(self, scores: Features, x: Any) -> Tensor:
        return self._as_logits(scores.values)[:, None]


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
