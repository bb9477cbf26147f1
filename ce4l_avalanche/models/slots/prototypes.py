"""Readouts that score a description by its distance to each class's mean: those of NCM, SLDA and FeCAM."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .readout import Readout

NEVER = -1e30
"""The logit of a class that has had no sample. It is finite, so that losses are too."""


class LinearReadout(Readout):
    """Logits rW + b. With `unit`, r is first scaled to unit length."""

    gives_logits = True
    bias: Tensor

    def __init__(self, *, unit: bool, outputs: int = 0, **description: Any) -> None:
        super().__init__(unit=unit, outputs=outputs, **description)
        self.register_buffer("weights", torch.zeros(self.length, outputs))
        self.register_buffer("bias", torch.zeros(outputs))

    def lift(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors, dim=-1) if self.arguments["unit"] else vectors

    def score(self, lifted: Tensor) -> Tensor:
        return lifted @ self.weights + self.bias

    def set_classes(self, weights: Tensor, bias: Tensor, met: Tensor) -> None:
        """`weights` [length, outputs], and [outputs] each."""
        self.set_weights(weights)
        self.bias = torch.where(met, bias, NEVER).float()


class MahalanobisReadout(Readout):
    """Logits -|(phi / |phi| - mean_c) A_c|^2 + b_c, where phi is r to the `power`, with its signs kept."""

    gives_logits = True
    means: Tensor
    whitening: Tensor
    bias: Tensor

    def __init__(self, *, power: float, outputs: int = 0, **description: Any) -> None:
        super().__init__(power=power, outputs=outputs, **description)
        self.register_buffer("means", torch.zeros(outputs, self.length))
        self.register_buffer("whitening", torch.zeros(outputs, self.length, self.length))
        self.register_buffer("bias", torch.zeros(outputs))

    def lift(self, vectors: Tensor) -> Tensor:
        return vectors.sign() * vectors.abs() ** self.arguments["power"]

    def score(self, lifted: Tensor) -> Tensor:
        unit = F.normalize(lifted, dim=-1)
        classes = zip(self.means, self.whitening, strict=True)
        distances = torch.stack([((unit - mean) @ whitening).square().sum(1) for mean, whitening in classes], 1)
        return self.bias - distances

    def set_classes(self, means: Tensor, whitening: Tensor, met: Tensor) -> None:
        """`means` [outputs, length], `whitening` [outputs, length, length] and `met` [outputs]."""
        self.means = means.float().contiguous()
        self.whitening = whitening.float().contiguous()
        self.bias = torch.where(met, 0.0, NEVER)
        self.arguments["outputs"] = len(means)
