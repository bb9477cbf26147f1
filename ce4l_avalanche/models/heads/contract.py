"""The contract between a model and its head, and the messages for a head that breaks it."""

import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import InputError, first_line
from ...parts import class_of, name_of
from ..base import evaluating

Head = Callable[..., nn.Module]
"""A class or function that makes a head of (width, outputs)."""
Shape = Sequence[int | str]
"""A name stands for any size."""


def build_head(head: Head, width: int, outputs: int, default: Head, sizes: dict[str, int]) -> nn.Module:
    """`head(width, outputs)`. The `sizes` are arguments of the `default` head, and reach no other."""
    if isinstance(head, nn.Module) or not callable(head):
        raise InputError(f"head is an instance of {type(head).__name__}. Give the class itself, with no brackets.")
    try:
        module = head(width, outputs, **(sizes if class_of(head) is default else {}))
    except TypeError as error:
        raise InputError(
            f"The head {name_of(head)}(width={width}, outputs={outputs}) cannot be made: {error}. "
            "It must take those two first, and every other argument needs a default or a binding."
        ) from error
    if not isinstance(module, nn.Module):
        raise InputError(f"The head {name_of(head)} is a {type(module).__name__}. It must be a torch.nn.Module.")
    return module


def _written(shape: Shape) -> str:
    return f"[{', '.join(map(str, shape))}]"


def _has_shape(output: Tensor, shape: Shape) -> bool:
    if output.ndim != len(shape):
        return False
    return all(isinstance(wanted, str) or size == wanted for size, wanted in zip(output.shape, shape, strict=True))


def require_shape(head: nn.Module, x: Tensor, output: Any, allowed: Sequence[Shape]) -> None:
    if isinstance(output, Tensor) and any(_has_shape(output, shape) for shape in allowed):
        return
    found = _written(output.shape) if isinstance(output, Tensor) else f"a {type(output).__name__}"
    raise InputError(
        f"The head {name_of(head)} turns {_written(x.shape)} into {found}. "
        f"It must give {' or '.join(map(_written, allowed))}."
    )


_HEAD_ERRORS = (RuntimeError, ValueError, IndexError, TypeError, AssertionError)


def probe(*shape: int) -> Tensor:
    """An input that looks random, but draws no random number."""
    return torch.arange(math.prod(shape), dtype=torch.float32).square().sin().view(shape)


def try_head(head: nn.Module, apply: Callable[[Tensor], Tensor], shape: tuple[int, int, int]) -> None:
    """Run `apply` once on an input of this shape, so that a head that cannot take it fails before training."""
    try:
        with evaluating(head):
            apply(probe(*shape))
    except InputError:
        raise
    except _HEAD_ERRORS as error:
        raise InputError(
            f"The head {name_of(head)} fails on an input of shape {_written(shape)}, which is [batch, time, width]: "
            f"{first_line(error)}"
        ) from error


def sees_the_future(apply: Callable[[Tensor], Tensor], steps: int, width: int, ahead: int = 0) -> bool:
    """Whether a change in the later steps of a video [1, T, width] changes the [..., T, K] of those `ahead` before."""
    video, cut = probe(1, steps + ahead, width), steps // 2
    changed = torch.cat([video[:, : cut + ahead], 3 - 5 * video[:, cut + ahead :]], 1)
    return not torch.allclose(apply(video)[..., :cut, :], apply(changed)[..., :cut, :], atol=1e-5, equal_nan=True)


def require_causal(head: nn.Module, apply: Callable[[Tensor], Tensor], steps: int, width: int) -> None:
    cure = "Use MSTCN, or a head of your own as docs/live.md describes."
    if not getattr(head, "causal", False):
        raise InputError(f"The head {name_of(head)} does not say that it is causal, as a lookahead needs. {cure}")
    with evaluating(head):
        if sees_the_future(apply, steps, width):
            raise InputError(
                f"The head {name_of(head)} says that it is causal, but later steps change its output. {cure}"
            )


def quiet_fault(head: nn.Module, steps: int, width: int) -> str | None:
    """A fault that leaves every shape right, and only makes the scores wrong."""
    x = probe(3, steps, width)
    other_neighbours = torch.cat([-x[:1], x[1:2], -x[2:]])
    with evaluating(head), suppress(*_HEAD_ERRORS):  # A head for segmentation need not take several videos.
        first, again, among_others = (head(batch.clone())[1] for batch in (x, x, other_neighbours))
        if not torch.allclose(first, again, atol=1e-6):
            return f"The head {name_of(head)} is random in evaluation mode. Pass self.training to its dropout."
        if not torch.allclose(first, among_others, atol=1e-6):
            return f"The head {name_of(head)} mixes the samples of a batch. Does a layer lack batch_first=True?"
    return None


def warn_of_quiet_fault(head: nn.Module, steps: int, width: int) -> None:
    if fault := quiet_fault(head, steps, width):
        warnings.warn(fault, stacklevel=3)
