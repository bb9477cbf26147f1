"""The heads and losses as they are usually written. The benchmark races them, and the tests compare with them."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class Layer(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.dilated = nn.Conv1d(64, 64, 3, padding=dilation, dilation=dilation)
        self.mix, self.dropout = nn.Conv1d(64, 64, 1), nn.Dropout(0.5)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.dropout(self.mix(F.relu(self.dilated(x))))


class MSTCN(nn.Module):
    """[B, C, T] -> one [B, classes, T] for each stage."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(
            nn.Sequential(nn.Conv1d(inputs, 64, 1), *(Layer(2**i) for i in range(10)), nn.Conv1d(64, classes, 1))
            for inputs in (width, classes, classes, classes)
        )

    def forward(self, x: Tensor) -> list[Tensor]:
        outputs = []
        for stage in self.stages:
            outputs.append(stage(x))
            x = outputs[-1].softmax(1)
        return outputs


def segmentation_loss(outputs: list[Tensor], y: Tensor) -> Tensor:
    terms = []
    for logits in outputs:
        log_p = logits.log_softmax(1)
        jumps = F.mse_loss(log_p[:, :, 1:], log_p.detach()[:, :, :-1], reduction="none").clamp(max=16)
        terms.append(F.cross_entropy(logits, y) + 0.15 * jumps.mean())
    return torch.stack(terms).sum()


class Branch(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.filters = nn.ModuleList(
            nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, 1)) for _ in range(3)
        )
        self.scorer = nn.Linear(width, 1)

    def forward(self, clip: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Scores [B, 3], attention [B, T, 3] and pooled clips [B, 3, C]."""
        attention = torch.cat([attend(clip).softmax(1) for attend in self.filters], 2)
        pooled = attention.mT @ clip
        return 2 * torch.tanh(self.scorer(pooled)[..., 0]), attention, pooled


class RAAN(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.positive, self.negative, self.uniform = Branch(width), Branch(width), nn.Linear(width, 1)

    def forward(self, better: Tensor, worse: Tensor, anchor: Tensor | None = None) -> Tensor:
        """The loss."""
        uniform = 2 * (torch.tanh(self.uniform(better.mean(1))) - torch.tanh(self.uniform(worse.mean(1))))[:, 0]
        loss, scores = F.relu(1 - uniform).mean(), []
        for branch in (self.positive, self.negative):
            (s1, a1, h1), (s2, a2, h2) = branch(better), branch(worse)
            scores.append((s1, s2))
            loss = loss + F.relu(1 - (s1.mean(1) - s2.mean(1))).mean()
            loss = loss + F.relu(0.05 - ((s1 - s2).min(1).values - uniform)).mean()
            for attention in (a1, a2):
                loss = loss + 0.1 * (attention.mT @ attention - torch.eye(3, device=s1.device)).norm(dim=(1, 2)).mean()
            if anchor is not None:
                x = branch(anchor)[2][:, 2]
                loss = loss + 0.1 * F.softplus((x - h1[:, 2]).norm(dim=1) - (x - h2[:, 2]).norm(dim=1)).mean()
        return loss + F.relu(0.15 - ((scores[0][0] - scores[1][1]).min(1).values - uniform)).mean()


class RelationNetwork(nn.Module):
    TUPLES = ("01234", "0123", "0134", "1234", "012", "024", "124", "01", "12", "23")

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.first = nn.Sequential(nn.Linear(width, 512), nn.ReLU(), nn.Dropout(0.5))
        self.scales = nn.ModuleList(nn.Linear(512 * scale, 256) for scale in (5, 4, 3, 2))
        self.last = nn.Sequential(nn.Dropout(0.5), nn.Linear(256, outputs))

    def forward(self, x: Tensor) -> Tensor:
        h = self.first(x)
        related = [F.relu(self.scales[5 - len(frames)](h[:, [*map(int, frames)]].flatten(1))) for frames in self.TUPLES]
        return self.last(torch.stack(related).sum(0))
