"""MS-TCN (Farha and Gall, CVPR 2019) and its loss."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .base import AdaptedModel, Features, log_probabilities, moved
from .dropout import half_mask

PADDING_LABEL = -100


class Padded(NamedTuple):
    """Videos of unequal length: `values` [B, T, C]. A batch of equal lengths is a plain tensor."""

    values: Tensor
    lengths: tuple[int, ...]

    def to(self, *args: Any, **kwargs: Any) -> "Padded":
        return moved(self, *args, **kwargs)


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


class ResidualLayer(nn.Module):
    def __init__(self, channels: int, dilation: int) -> None:
        super().__init__()
        self.dilated = nn.Conv1d(channels, channels, 3, padding=dilation, dilation=dilation)
        self.mix = nn.Conv1d(channels, channels, 1)

    def forward(self, h: Tensor) -> Tensor:
        """[C, T]"""
        return h + F.dropout(self.mix(F.relu(self.dilated(h))), 0.5, self.training)

    def time_major(self, h: Tensor) -> Tensor:
        """The same on [T, C]."""
        weights = self.dilated.weight, self.dilated.bias, self.mix.weight, self.mix.bias
        return _TimeMajorLayer.apply(h, *weights, self.dilated.dilation[0], half_mask(h) if self.training else None)


class Stage(nn.Module):
    def __init__(self, width: int, channels: int, classes: int, layers: int) -> None:
        super().__init__()
        self.first = nn.Linear(width, channels)
        self.layers = nn.ModuleList(ResidualLayer(channels, 2**i) for i in range(layers))
        self.last = nn.Linear(channels, classes)

    def forward(self, x: Tensor) -> Tensor:
        h = self.first(x)
        if h.is_cpu and not torch.is_autocast_enabled("cpu") and not torch.compiler.is_compiling():
            for layer in self.layers:
                h = layer.time_major(h)  # type: ignore[operator]
            return self.last(h)
        h = h.T
        for layer in self.layers:
            h = layer(h)
        return self.last(h.T)


class MSTCN(nn.Module):
    """[T, width] -> logits [stages, T, classes]. Each later stage refines the softmax of the one before."""

    def __init__(self, width: int, classes: int, stages: int = 4, layers: int = 10, channels: int = 64) -> None:
        super().__init__()
        self.stages = nn.ModuleList(Stage(classes if i else width, channels, classes, layers) for i in range(stages))

    def forward(self, x: Tensor) -> Tensor:
        logits: list[Tensor] = []
        for stage in self.stages:
            logits.append(stage(logits[-1].softmax(-1) if logits else x))
        return torch.stack(logits)


class Segmenter(AdaptedModel):
    """[B, T, width] -> [B, stages, T, classes]. Videos pass one by one, so padding changes nothing."""

    chunks = 2
    dense = True

    def __init__(self, width: int, classes: int, **sizes: int) -> None:
        super().__init__(nn.Identity(), MSTCN(width, classes, **sizes), width)
        self.classes = classes

    def encode(self, x: Tensor | Padded) -> Features:
        return Features(x.values, lengths=x.lengths) if isinstance(x, Padded) else Features(x)

    def decode(self, features: Features, x: Any) -> Tensor:
        if len(features.values) == 1 and features.lengths is None:
            return self.head(features.values.squeeze(0))[None]
        steps = features.values.shape[1]
        videos = zip(features.values, features.lengths or [steps] * len(features.values), strict=True)
        return torch.stack([F.pad(self.head(video[:n]), (0, 0, 0, steps - n)) for video, n in videos])

    def distilled(self, output: Tensor) -> tuple[Tensor, ...]:
        return (output[:, -1],)

    def least_squares(self, design: Features, x: Any, y: Tensor) -> tuple[Tensor, Tensor]:
        labelled = y != PADDING_LABEL
        return design.values[labelled], F.one_hot(y[labelled], self.classes).to(design.values)

    def from_scores(self, scores: Features, x: Any) -> Tensor:
        return log_probabilities(scores.values)[:, None]


def segmentation_loss(logits: Tensor, labels: Tensor, smoothing: float = 0.15) -> Tensor:
    """Sum over stages of cross-entropy + smoothing * mean(min((log p_t - log p_{t-1})^2, 16)), without padding."""
    log_p, stages = logits.log_softmax(-1), logits.shape[1]
    targets = labels[:, None].expand(-1, stages, -1)
    entropy = F.nll_loss(log_p.flatten(0, 2), targets.flatten(), ignore_index=PADDING_LABEL)
    jumps = (log_p[:, :, 1:] - log_p[:, :, :-1].detach()).square().clamp(max=16).mean((1, 3))
    real = labels[:, 1:] != PADDING_LABEL
    return stages * (entropy + smoothing * (jumps * real).sum() / real.sum().clamp(min=1))
