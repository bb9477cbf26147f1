"""Matching a model's outputs to earlier ones."""

import copy
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def make_teacher(model: nn.Module, weights: dict[str, Tensor] | None = None) -> nn.Module:
    """A frozen copy in evaluation mode, with the model's own weights or those from a checkpoint."""
    # deepcopy refuses a tensor that is still part of a graph, such as the weight that weight_norm computes.
    attributes = [value for module in model.modules() for value in vars(module).values()]
    computed = {id(v): v.detach().clone() for v in attributes if isinstance(v, Tensor) and not v.is_leaf}
    teacher = copy.deepcopy(model, computed).eval().requires_grad_(False)
    if weights is not None:
        teacher.load_state_dict(weights)
    return teacher


def squared_error(outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    """The sum of the mean squared errors of each output to its target."""
    return torch.stack([F.mse_loss(output, target) for output, target in zip(outputs, targets, strict=True)]).sum()
