"""Symmetric matrices, of which a method's state has one triangle."""

import math
from typing import Any

import torch
from torch import Tensor

from .state import DOUBLE

_MARK = "lower triangle"


def triangle_bytes(side: int) -> int:
    return DOUBLE * side * (side + 1) // 2


def folded(matrices: Tensor) -> dict[str, Tensor]:
    """[..., N, N] for a state. The rows are sliced, since indices would take more room than the matrices."""
    return {_MARK: torch.cat([matrices[..., row, : row + 1] for row in range(matrices.shape[-1])], -1)}


def mirrored(matrices: Tensor) -> Tensor:
    """As they come back from a state. A product X'X may be symmetric only up to rounding."""
    return matrices.tril() + matrices.tril(-1).mT


def unfolded(state: Any) -> Any:
    """Nested dicts and lists, with all that is `folded` made whole."""
    if isinstance(state, list):
        return [unfolded(member) for member in state]
    if not isinstance(state, dict):
        return state
    if _MARK not in state:
        return {name: unfolded(member) for name, member in state.items()}
    triangles = state[_MARK]
    side = math.isqrt(2 * triangles.shape[-1])
    matrices = triangles.new_empty(*triangles.shape[:-1], side, side)
    for row, values in enumerate(triangles.split(list(range(1, side + 1)), -1)):
        matrices[..., row, : row + 1] = values
        matrices[..., : row + 1, row] = values
    return matrices
