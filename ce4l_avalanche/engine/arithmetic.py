"""Sums over all of a model's parameters, in few passes and without a wait for the GPU."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.adam import adam


def clip_gradients(parameters: Sequence[Tensor], limit: float) -> None:
    """As `clip_grad_norm_`. The CPU leaves out the pass that would multiply by 1."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    if gradients and all(gradient.is_cpu and not gradient.is_sparse for gradient in gradients):
        flat = [gradient.flatten() for gradient in gradients]
        if sum(float(values @ values) for values in flat) < (0.99 * limit) ** 2:
            return
    torch.nn.utils.clip_grad_norm_(parameters, limit, foreach=True)


def _pulls(values: Sequence[Tensor], anchors: Sequence[Tensor], stiffness: Sequence[Tensor]) -> tuple[Any, Tensor]:
    """Each stiffness x (value - anchor), and the energy. The CPU ends each tensor's work while it is in the cache."""
    if not values[0].is_cpu:
        moved = torch._foreach_sub(list(values), list(anchors))
        pulls = torch._foreach_mul(moved, list(stiffness))
        return pulls, torch.stack([a.flatten() @ b.flatten() for a, b in zip(moved, pulls, strict=True)]).sum() / 2
    found, energies = [], []
    room = values[0].new_empty(max(value.numel() for value in values))
    for value, anchor, factor in zip(values, anchors, stiffness, strict=True):
        shift = torch.sub(value, anchor, out=room[: value.numel()].view(value.shape))
        found.append(shift * factor)
        energies.append(shift.flatten() @ found[-1].flatten())
    return found, torch.stack(energies).sum() / 2


class _Springs(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, anchors: list[Tensor], stiffness: list[Tensor], *values: Tensor) -> Tensor:
        ctx.inputs = values, anchors, stiffness
        ctx.pulls, energy = _pulls(*ctx.inputs)
        return energy

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> Any:
        # Autograd adds to a gradient in place only if nobody else holds it. A second pass must work them out again.
        pulls, ctx.pulls = ctx.pulls or _pulls(*ctx.inputs)[0], None
        if not grad.is_cpu or grad != 1:
            torch._foreach_mul_(pulls, grad)
        return None, None, *pulls


def spring_energy(values: Sequence[Tensor], anchors: Sequence[Tensor], stiffness: Sequence[Tensor]) -> Tensor:
    """The sum of stiffness x (value - anchor)^2 / 2 over tensors of matching shapes. Only `values` get gradients."""
    return _Springs.apply(list(anchors), list(stiffness), *values)


def adam_step_unless(skip: Tensor, optimizer: torch.optim.Optimizer, parameters: list[Any]) -> None:
    """Step some of an Adam's parameters and clear their gradients. Where `skip` is 1.0, the device does nothing.

    Fused Adam has this for the steps that overflow in mixed precision.
    """
    states = [optimizer.state[parameter] for parameter in parameters]
    for parameter, state in zip(parameters, states, strict=True):
        if not state:
            moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
            state.update(step=torch.zeros(()), **moments)
        state["step"] = state["step"].to(parameter.device, non_blocking=True)
    group = optimizer.param_groups[0]
    with torch.no_grad():
        adam(
            parameters,
            [parameter.grad for parameter in parameters],
            exp_avgs=[state["exp_avg"] for state in states],
            exp_avg_sqs=[state["exp_avg_sq"] for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state["step"] for state in states],
            fused=True,
            found_inf=skip,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            **{name: group[name] for name in ("lr", "eps", "weight_decay", "amsgrad", "maximize")},
        )
    for parameter in parameters:
        parameter.grad = None
