"""ED-TCN (Lea et al., CVPR 2017)."""

from collections.abc import Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional as F

from ...errors import InputError, require_range


def _normalised_relu(h: Tensor) -> Tensor:
    """Each step of [B, C, T] is divided by its largest channel."""
    h = F.relu(h)
    return h / (h.amax(1, keepdim=True) + 1e-5)


class EDTCN(nn.Module):
    """An encoder that halves time at each level, and a decoder that doubles it: [B, T, width] -> [B, T, outputs].

    From Lea et al., CVPR 2017. `gin/scenarios/edtcn.gin` also has their optimiser and schedule.

    :param width: the features' channels.
    :param outputs: the number of classes.
    :param channels: of each level of the encoder. The decoder mirrors them.
    :param length: the steps in each filter. The paper has 25 on every third row, which is 15 on every fifth.
    :param dropout: the share of whole channels that are dropped after each convolution.
    """

    def __init__(
        self, width: int, outputs: int, channels: Sequence[int] = (64, 96), length: int = 15, dropout: float = 0.3
    ) -> None:
        if not channels:
            raise InputError("EDTCN.channels is empty. Give one number for each level, such as [64, 96].")
        require_range(1, channels=min(channels), length=length)
        require_range(0, 1, dropout=dropout)
        super().__init__()
        self.length = length
        self.dropout = dropout
        self.down = nn.ModuleList(nn.Conv1d(a, b, length) for a, b in pairwise([width, *channels]))
        self.up = nn.ModuleList(nn.Conv1d(a, b, length) for a, b in pairwise([channels[-1], *reversed(channels)]))
        self.last = nn.Linear(channels[0], outputs)
        for name, parameter in self.named_parameters():  # As Keras starts them, in which the authors wrote it.
            initialise = nn.init.xavier_uniform_ if name.endswith("weight") else nn.init.zeros_
            initialise(parameter)

    def _level(self, convolution: nn.Module, h: Tensor) -> Tensor:
        h = convolution(F.pad(h, ((self.length - 1) // 2, self.length // 2)))
        return _normalised_relu(F.dropout1d(h, self.dropout, self.training))

    def forward(self, x: Tensor) -> Tensor:
        """[B, T, width] -> [B, T, outputs]"""
        steps = x.shape[1]
        h = F.pad(x.transpose(1, 2), (0, -steps % 2 ** len(self.down)))
        for convolution in self.down:
            h = F.max_pool2d(self._level(convolution, h), (1, 2))  # max_pool1d exports for one length only.
        for convolution in self.up:
            h = self._level(convolution, h.repeat_interleave(2, dim=2))
        return self.last(h.narrow(2, 0, steps).transpose(1, 2))
