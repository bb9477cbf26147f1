"""What a method keeps, and the settings that it was made with."""

from fractions import Fraction
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..parts import constructors

FLOAT, DOUBLE = 4, 8
"""In bytes."""


def _members(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple) else []


def tensors_in(value: Any) -> list[Tensor]:
    """All the tensors in nested dicts, lists and tuples, and in any arrays and modules there."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        return [torch.tensor(value)]
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, nn.Module):
        return tensors_in(value.state_dict())
    return [tensor for member in _members(value) for tensor in tensors_in(member)]


def count_numbers(value: Any) -> int:
    """The entries of all the tensors, and of all the lists of numbers, in nested dicts, lists and tuples."""
    if isinstance(value, Tensor):
        return value.numel()
    if isinstance(value, list) and all(isinstance(member, int | float) for member in value):
        return len(value)
    return sum(map(count_numbers, _members(value)))


def count_bytes(value: Any, float_bytes: int | Fraction | None = None) -> int:
    """What those take. A number in a list takes 4 bytes, and a tensor's float `float_bytes`, if that is given."""
    if isinstance(value, Tensor):
        return int(float_bytes * value.numel()) if float_bytes and value.is_floating_point() else value.nbytes
    if isinstance(value, list) and all(isinstance(member, int | float) for member in value):
        return FLOAT * len(value)
    return sum(count_bytes(member, float_bytes) for member in _members(value))


def bytes_in_state(plugin: Any) -> int:
    """Those of its `state_dict`. If its `storage` counts other numbers than that holds, each is taken as a float."""
    state = plugin.state_dict() if hasattr(plugin, "state_dict") else {}
    numbers = storage_of(plugin)
    return count_bytes(state) if numbers == count_numbers(state) else FLOAT * numbers


def storage_of(plugin: Any) -> int:
    """What a plugin or strategy says that it keeps, or else what its state holds."""
    if hasattr(plugin, "storage") and callable(plugin.storage):
        return int(plugin.storage())
    return count_numbers(plugin.state_dict()) if hasattr(plugin, "state_dict") else 0


def _is_plain(value: Any) -> bool:
    return (
        all(map(_is_plain, value)) if isinstance(value, list | tuple) else isinstance(value, int | float | str | None)
    )


def settings_of(plugin: Any) -> dict[str, Any]:
    """The plain attributes that are named like an argument of its `__init__`, or of a base class's."""
    names = [name for own, _ in constructors(type(plugin)) for name in own]
    values = {name: getattr(plugin, name) for name in names if hasattr(plugin, name)}
    return {name: value for name, value in values.items() if _is_plain(value)}


def unrecorded_settings(plugin: Any) -> list[str]:
    """The arguments of its own `__init__` that it keeps under no attribute of their name."""
    own, _ = constructors(type(plugin))[0]
    return [name for name in own if not hasattr(plugin, name)]


def optimizer_state(optimizer: torch.optim.Optimizer, model: nn.Module) -> dict[str, Any]:
    """By parameter name, since the order within the optimiser depends on when each parameter was added."""
    return {name: optimizer.state[p] for name, p in model.named_parameters() if optimizer.state.get(p)}


def load_optimizer_state(optimizer: torch.optim.Optimizer, model: nn.Module, state: dict[str, Any]) -> None:
    names = {parameter: name for name, parameter in model.named_parameters()}
    order = [names.get(parameter) for group in optimizer.param_groups for parameter in group["params"]]
    by_index = {index: state[name] for index, name in enumerate(order) if name in state}
    optimizer.load_state_dict({"state": by_index, "param_groups": optimizer.state_dict()["param_groups"]})
    for parameter, values in optimizer.state.items():  # A fused step takes it that both lie alike in memory.
        for name, value in values.items():
            if isinstance(value, Tensor) and value.shape == parameter.shape and value.stride() != parameter.stride():
                values[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
