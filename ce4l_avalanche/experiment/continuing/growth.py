"""Growing a stored model, and all that is shaped like it, for new classes."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ...errors import InputError


def widened(tensor: Tensor, fill: Tensor | float, old: int, new: int) -> Tensor:
    """Go from `old` classes to `new` on the last axis, which may hold a block of classes for each step of a plan.

    `fill` is a number, or one value for each block.
    """
    blocks = tensor.unflatten(-1, (-1, old))
    added = blocks.new_empty(*blocks.shape[:-1], new - old)
    added[:] = fill.unsqueeze(-1) if isinstance(fill, Tensor) else fill
    return torch.cat([blocks, added], -1).flatten(-2)


class Growth:
    """From the weights of a finished run to those of a model with more classes.

    :param stored: the finished model's state.
    :param fresh: that of a new model for all the classes.
    :param old: how many classes the first has.
    :param new: how many the second has.
    """

    def __init__(self, stored: Mapping[str, Tensor], fresh: Mapping[str, Tensor], old: int, new: int) -> None:
        self._old = old
        self._new = new
        changed = [name for name in stored if name in fresh and stored[name].shape != fresh[name].shape]
        self._stored = {name: stored[name] for name in changed}
        self._axes = {name: self._class_axes(name, stored[name].shape, fresh[name].shape) for name in changed}
        self._grown = {name: self._grow_weights(name) for name in changed}

    def _class_axes(self, name: str, was: torch.Size, now: torch.Size) -> list[int]:
        axes = [axis for axis, (before, after) in enumerate(zip(was, now, strict=False)) if before != after]
        by_class = all(self._old and not was[a] % self._old and was[a] * self._new == now[a] * self._old for a in axes)
        if len(was) != len(now) or not by_class:
            raise InputError(
                f"The model cannot grow from {self._old} classes to {self._new}: {name} goes from {list(was)} to "
                f"{list(now)}, so the place of each class in it is not known. Train on all the tasks anew."
            )
        return axes

    def _with_zeros(self, tensor: Tensor, axes: list[int]) -> Tensor:
        for axis in axes:
            tensor = widened(tensor.movedim(axis, -1), 0.0, self._old, self._new).movedim(-1, axis).contiguous()
        return tensor

    def _grow_weights(self, name: str) -> Tensor:
        """Where classes are inputs, a new one has no say. As an output it is the old ones' mean, and never wins."""
        weights = self._with_zeros(self._stored[name], [axis for axis in self._axes[name] if axis])
        if not weights.is_floating_point():  # Counts start at zero.
            return self._with_zeros(self._stored[name], self._axes[name])
        if 0 not in self._axes[name]:
            return weights
        classes_last = weights.movedim(0, -1)
        means = classes_last.unflatten(-1, (-1, self._old)).double().mean(-1)
        return widened(classes_last, means, self._old, self._new).movedim(-1, 0).contiguous()

    def apply(self, state: Any, name: str | None = None) -> Any:
        """Nested state, with each tensor that stands under the name of a grown parameter grown too.

        A copy of the weights, such as a teacher or an anchor, grows as they do. Anything else gets zeros.
        """
        if isinstance(state, dict):
            return {key: self.apply(value, key if key in self._axes else name) for key, value in state.items()}
        if isinstance(state, list):
            return [self.apply(value, name) for value in state]
        if not isinstance(state, Tensor) or name is None or state.shape != self._stored[name].shape:
            return state
        if torch.equal(state, self._stored[name]):
            return self._grown[name].clone()
        return self._with_zeros(state, self._axes[name])
