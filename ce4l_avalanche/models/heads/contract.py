"""The contract between a model and its head, and the messages for a head that breaks it."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ...errors import InputError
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


def try_head(head: nn.Module, apply: Callable[[Tensor], Tensor], shape: tuple[int, int, int]) -> None:
    """Run `apply` once on an input of this shape, so that a head that cannot take it fails before training."""
    x = torch.linspace(-1, 1, shape[0] * shape[1] * shape[2]).view(shape)
    try:
        with evaluating(head):
            apply(x)
    except InputError:
        raise
    except (RuntimeError, ValueError, IndexError, TypeError, AssertionError) as error:
        raise InputError(
            f"The head {name_of(head)} fails on an input of shape {_written(shape)}, which is [batch, time, width]: "
            f"{str(error).strip().partition(chr(10))[0]}"
        ) from error
