"""A head for segmentation: a bidirectional GRU. Run it with bigru.gin."""

from torch import Tensor, nn


class BiGRU(nn.Module):
    """[B, T, width] -> logits [B, T, outputs]."""

    def __init__(self, width: int, outputs: int, hidden: int = 64, layers: int = 1) -> None:
        super().__init__()
        self.gru = nn.GRU(width, hidden, layers, batch_first=True, bidirectional=True)
        self.last = nn.Linear(2 * hidden, outputs)

    def forward(self, x: Tensor) -> Tensor:
        states, _ = self.gru(x)
        return self.last(states)
