"""The linear probe."""

from torch import Tensor, nn


class LinearProbe(nn.Module):
    """One linear layer on a clip's mean over time: [B, L, width] -> [B, outputs].

    :param width: the features' channels.
    :param outputs: how many numbers it gives for a clip.
    """

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.last = nn.Linear(width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        """[B, L, width] -> [B, outputs]"""
        return self.last(x.mean(1))
