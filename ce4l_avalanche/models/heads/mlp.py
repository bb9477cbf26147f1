"""The multilayer perceptron."""

import itertools

from torch import Tensor, nn

from ...errors import require_range


class MLP(nn.Module):
    """Linear layers with ReLU on a clip's mean over time: [B, L, width] -> [B, outputs].

    :param width: the features' channels.
    :param outputs: how many numbers it gives for a clip.
    :param hidden: the channels of each hidden layer.
    :param layers: how many of those there are.
    """

    def __init__(self, width: int, outputs: int, hidden: int = 256, layers: int = 2) -> None:
        super().__init__()
        require_range(1, hidden=hidden, layers=layers)
        self.body = nn.Sequential()
        for before, after in itertools.pairwise([width, *[hidden] * layers]):
            self.body.extend([nn.Linear(before, after), nn.ReLU()])
        self.last = nn.Linear(hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        """[B, L, width] -> [B, outputs]"""
        return self.last(self.body(x.mean(1)))
