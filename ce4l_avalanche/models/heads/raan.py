"""The rank-aware attention network (Doughty et al., CVPR 2019)."""

from torch import Tensor, nn
from torch.nn import functional as F

from ..wrapping import is_hooked

BRANCHES, FILTERS = 2, 3


class RAAN(nn.Module):
    def __init__(self, width: int, hidden: int = 256) -> None:
        super().__init__()
        self.attention_hidden = nn.Linear(width, BRANCHES * FILTERS * hidden)
        # Row f is the output layer of filter f.
        self.attention_out = nn.Linear(hidden, BRANCHES * FILTERS)
        # Rows: the positive, negative and uniform branch.
        self.scorer = nn.Linear(width, BRANCHES + 1)

    def attention_parameters(self) -> list[nn.Parameter]:
        return [*self.attention_hidden.parameters(), *self.attention_out.parameters()]

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        """Attention logits [U, L, 6] and scores [U, L, 3] for each step.

        The scorers are linear, so pooling these scores equals scoring the pooled clip, and a clip is worked on
        once however many pairs it is in.
        """
        hidden, by_filter = self.attention_hidden(clips), (BRANCHES * FILTERS, -1)
        if is_hooked(self):
            every_pair = self.attention_out(F.relu(hidden).unflatten(-1, by_filter))  # [..., filters, filters]
            return every_pair.diagonal(dim1=-2, dim2=-1), self.scorer(clips)
        hidden = F.relu(hidden, inplace=True).unflatten(-1, by_filter)
        return (hidden * self.attention_out.weight).sum(-1) + self.attention_out.bias, self.scorer(clips)
