"""Means over the past alone, for models that run live."""

import torch
from torch import Tensor

SETTLING_STEPS = 100
"""The mean of a video's first steps is mostly its first action. So centring sets in slowly, and is at half here."""


class RunningMean:
    """Takes one video's steps in their order, all at once or a few at a time.

    :param settling: steps of zeros that count as having come before.
    """

    def __init__(self, settling: int = 0) -> None:
        self._total: Tensor | float = 0.0
        self._count = settling

    def __call__(self, steps: Tensor) -> Tensor:
        """[N, C] -> for each, the mean of all the steps up to it."""
        totals = self._total + steps.detach().double().cumsum(0)
        counts = self._count + torch.arange(1, steps.shape[0] + 1, device=steps.device)
        self._total, self._count = totals[-1], self._count + steps.shape[0]
        return (totals / counts[:, None]).to(steps.dtype)


class Centring(RunningMean):
    """Gives the steps less a `share` of that mean."""

    def __init__(self, share: float) -> None:
        super().__init__(SETTLING_STEPS)
        self._share = share

    def __call__(self, steps: Tensor) -> Tensor:
        return steps - self._share * super().__call__(steps) if self._share else steps
