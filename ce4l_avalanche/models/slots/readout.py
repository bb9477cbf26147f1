"""The slot of the methods that replace the head with a classifier in closed form."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..base import Features, Slot, chunk_means, padded
from ..running import Centring

STEPS_AT_ONCE = 1024
MAX_GROWN_REACH = 2048


def windows(chunks: int, reach: int, growth: int, coarseness: float = 1.0) -> list[tuple[int, int]]:
    """Adjacent windows around a step, each as its centre's offset and the steps to either side of that centre.

    Going outwards, each is about `growth` times as long as the one before. Where steps are `coarseness`
    times as far apart as usual, the windows have fewer of them, and so last as long.
    """

    def in_steps(usual_reach: int) -> int:
        return int((2 * usual_reach + 1) / coarseness / 2)

    outwards = [(0, in_steps(reach))]
    for distance in range(1, chunks // 2 + 1):
        offset, inner = outwards[-1]
        grown = in_steps(max(reach, min((2 * reach + 1) * growth**distance // 2, MAX_GROWN_REACH)))
        outwards.append((offset + inner + grown + 1, grown))
    earlier = [(-offset, grown) for offset, grown in reversed(outwards[1:])]
    return [*earlier, *outwards][:chunks]


class Readout(Slot):
    """Describes a clip or a step by a vector r, lifts that to phi(r), and scores it. This one scores phi(r) = r as rW.

    r joins the means of a clip's `chunks` parts. Where every step gets a prediction, it joins the means of `chunks`
    `windows` around the step, once the share `centre` of the video's mean has been subtracted. With `ahead`, the
    windows end so many steps after the step at the latest, and the mean is that of the past.
    """

    replaces_head = True
    weights: Tensor

    def __init__(
        self, *, width: int, dense: bool, chunks: int, reach: int, growth: int = 1, centre: float = 0.0, **own: Any
    ) -> None:
        super().__init__(width=width, dense=dense, chunks=chunks, reach=reach, growth=growth, centre=centre, **own)
        self.length = chunks * width
        """Of r."""
        self.windows = windows(chunks, reach, growth, own.get("coarseness", 1.0))
        self.ahead: int | None = own.get("ahead")
        self.span = sum(2 * reach + 1 for _, reach in self.windows)
        """The steps that they cover together."""

    def lift(self, vectors: Tensor) -> Tensor:
        """r [N, length] -> phi [N, size]"""
        return vectors

    def score(self, lifted: Tensor) -> Tensor:
        """phi [N, size] -> [N, outputs]"""
        return lifted @ self.weights

    def means_around(self, sequence: Tensor) -> Callable[[Tensor], Tensor]:
        """For a centred sequence [T, C]: steps [N] -> r [N, length]."""
        last = sequence.shape[0] - 1
        if self.ahead is None:
            means = {r: F.avg_pool1d(sequence.T, 2 * r + 1, 1, r, count_include_pad=False).T for _, r in self.windows}
            return lambda steps: torch.cat([means[r][(steps + offset).clamp(0, last)] for offset, r in self.windows], 1)
        totals = F.pad(sequence.double().cumsum(0), (0, 0, 1, 0))
        edges = [(min(offset - r, self.ahead), min(offset + r, self.ahead)) for offset, r in self.windows]

        def mean(start: Tensor, stop: Tensor) -> Tensor:
            return ((totals[stop] - totals[start]) / (stop - start)[:, None]).float()

        return lambda steps: torch.cat(
            [mean((steps + a).clamp(0, last), (steps + b).clamp(0, last) + 1) for a, b in edges], 1
        )

    def in_parts(self, sequence: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """[T, C] -> some steps [N] and their r, again and again, since the descriptions of a long video are large."""
        centre = self.arguments["centre"]
        if self.ahead is not None:
            sequence = Centring(centre)(sequence)
        elif centre:
            sequence = sequence - centre * sequence.mean(0)
        describe = self.means_around(sequence)
        every = torch.arange(sequence.shape[0], device=sequence.device)
        for steps in [every] if torch.compiler.is_compiling() else every.split(STEPS_AT_ONCE):
            yield steps, describe(steps)

    def _on_steps(self, sequence: Tensor, apply: Callable[[Tensor], Tensor]) -> Tensor:
        return torch.cat([apply(described) for _, described in self.in_parts(sequence)])

    def _on_descriptions(self, features: Features, apply: Callable[[Tensor], Tensor]) -> Features:
        values = features.values.float()
        if not self.arguments["dense"]:
            return replace(features, values=apply(chunk_means(values, self.arguments["chunks"]))[:, None])
        sequences = zip(values, features.lengths or [None] * len(values), strict=True)
        results = [self._on_steps(sequence[:length], apply) for sequence, length in sequences]
        return replace(features, values=padded(results))

    def describe(self, features: Features) -> Features:
        """r for each sequence [U, 1, length], or for each step [U, L, length], with zeros on padding."""
        return self._on_descriptions(features, lambda vectors: vectors)

    def design(self, features: Features) -> Features:
        """Likewise phi."""
        return self._on_descriptions(features, self.lift)

    def forward(self, features: Features) -> Features:
        return self._on_descriptions(features, lambda vectors: self.score(self.lift(vectors)))

    def set_weights(self, weights: Tensor) -> None:
        self.weights = weights.float().contiguous()
        self.arguments["outputs"] = weights.shape[1]
