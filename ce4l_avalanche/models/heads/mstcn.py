"""MS-TCN (Farha and Gall, CVPR 2019)."""

from collections import deque
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import require_range
from ..dropout import dropout, half_mask
from ..wrapping import is_hooked


class _TimeMajorLayer(torch.autograd.Function):
    """One residual layer on [T, C] as four matrix products, with no padded or transposed copy of the sequence."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, dilated: Tensor, b1: Tensor, mix: Tensor, b2: Tensor, d: int, mask: Any) -> Tensor:
        taps = dilated.permute(2, 1, 0).contiguous()
        z = torch.addmm(b1, h, taps[1])
        if d < len(h):
            z[d:].addmm_(h[:-d], taps[0])
            z[:-d].addmm_(h[d:], taps[2])
        out = torch.addmm(b2, z.relu_(), mix[:, :, 0].T)
        ctx.save_for_backward(h, z, taps, mix, mask)
        ctx.d = d
        return out.add_(h) if mask is None else torch.addcmul(h, out, mask, out=out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (h, z, taps, mix, mask), d = ctx.saved_tensors, ctx.d
        grad_out = grad if mask is None else grad * mask
        grad_z = torch.ops.aten.threshold_backward(grad_out @ mix[:, :, 0], z, 0)
        grad_h = torch.addmm(grad, grad_z, taps[1].T)
        if d < len(h):
            grad_h[:-d].addmm_(grad_z[d:], taps[0].T)
            grad_h[d:].addmm_(grad_z[:-d], taps[2].T)
        if not any(ctx.needs_input_grad[1:5]):
            return grad_h, *[None] * 6
        grad_dilated = torch.stack([grad_z[d:].T @ h[:-d], grad_z.T @ h, grad_z[:-d].T @ h[d:]], -1)
        return grad_h, grad_dilated, grad_z.sum(0), (grad_out.T @ z)[:, :, None], grad_out.sum(0), None, None


def _suits_time_major(h: Tensor) -> bool:
    return h.is_cpu and not torch.is_autocast_enabled("cpu") and not torch.compiler.is_compiling()


class ResidualLayer(nn.Module):
    def __init__(self, channels: int, dilation: int, causal: bool = False) -> None:
        super().__init__()
        self.past = 2 * dilation if causal else 0
        self.dilated = nn.Conv1d(channels, channels, 3, padding=0 if causal else dilation, dilation=dilation)
        self.mix = nn.Conv1d(channels, channels, 1)

    def forward(self, h: Tensor) -> Tensor:
        """[C, T]"""
        mixed = self.mix(F.relu(self.dilated(F.pad(h, (self.past, 0)) if self.past else h)))
        if _suits_time_major(h):  # The same draws as `time_major`, so that a hook that only looks changes nothing.
            return h + dropout(mixed.T, 0.5, self.training).T
        return h + F.dropout(mixed, 0.5, self.training)

    def time_major(self, h: Tensor) -> Tensor:
        """The same on [T, C]."""
        weights = self.dilated.weight, self.dilated.bias, self.mix.weight, self.mix.bias
        return _TimeMajorLayer.apply(h, *weights, self.dilated.dilation[0], half_mask(h) if self.training else None)

    def stream(self) -> Callable[[Tensor], Tensor]:
        """A causal layer for one step [C] after another."""
        earlier = deque([self.mix.weight.new_zeros(self.mix.in_channels)] * self.past, maxlen=self.past + 1)

        def step(h: Tensor) -> Tensor:
            earlier.append(h)
            taps = torch.stack([earlier[0], earlier[self.past // 2], h], 1)
            hidden = F.relu(F.linear(taps.flatten(), self.dilated.weight.flatten(1), self.dilated.bias))
            return h + F.linear(hidden, self.mix.weight[:, :, 0], self.mix.bias)

        return step


class Stage(nn.Module):
    def __init__(self, width: int, channels: int, classes: int, layers: int, causal: bool = False) -> None:
        super().__init__()
        self.causal = causal
        self.first = nn.Linear(width, channels)
        self.layers = nn.ModuleList(ResidualLayer(channels, 2**i, causal) for i in range(layers))
        self.last = nn.Linear(channels, classes)

    def forward(self, x: Tensor) -> Tensor:
        h = self.first(x)
        if _suits_time_major(h) and not self.causal and not is_hooked(self.layers):
            for layer in self.layers:
                h = layer.time_major(h)  # type: ignore[operator]
            return self.last(h)
        h = h.T
        for layer in self.layers:
            h = layer(h)
        return self.last(h.T)


class MSTCN(nn.Module):
    """The paper's head for segmentation: [B, T, width] -> logits [B, stages, T, outputs].

    From Farha and Gall, CVPR 2019.

    :param width: the features' channels.
    :param outputs: the number of classes.
    :param stages: each stage after the first refines the softmax of the one before.
    :param layers: residual layers in a stage, with dilations 1, 2, 4 and so on.
    :param channels: the channels inside a stage.
    :param causal: whether a step's logits depend on no later step. A scenario with a `lookahead` sets it.
    """

    def __init__(
        self, width: int, outputs: int, stages: int = 4, layers: int = 10, channels: int = 64, causal: bool = False
    ) -> None:
        require_range(1, stages=stages, layers=layers, channels=channels)
        super().__init__()
        self.causal = causal
        inputs = [width] + [outputs] * (stages - 1)
        self.stages = nn.ModuleList(Stage(size, channels, outputs, layers, causal) for size in inputs)

    def forward(self, x: Tensor) -> Tensor:
        """[B, T, width] -> [B, stages, T, outputs]"""
        if len(x) == 1:  # The usual case, which needs no copy in either direction.
            return self._one_video(x.squeeze(0))[None]
        return torch.stack([self._one_video(video) for video in x])

    def _one_video(self, x: Tensor) -> Tensor:
        logits: list[Tensor] = []
        for stage in self.stages:
            logits.append(stage(logits[-1].softmax(-1) if logits else x))
        return torch.stack(logits)

    def stream(self) -> Callable[[Tensor], Tensor]:
        """If it is causal: a function from each step [width] of a video in turn to its [stages, outputs]."""
        stages: list[Any] = list(self.stages)
        layers = [[layer.stream() for layer in stage.layers] for stage in stages]

        def step(x: Tensor) -> Tensor:
            logits: list[Tensor] = []
            for stage, own in zip(stages, layers, strict=True):
                h = stage.first(logits[-1].softmax(-1) if logits else x)
                for layer in own:
                    h = layer(h)
                logits.append(stage.last(h))
            return torch.stack(logits)

        return step
