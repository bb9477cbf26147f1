"""From scores for each frame to stretches of time, and the losses that teach them."""

import torch
from torch import Tensor
from torch.nn import functional as F

SPANS = 5
MOMENTS = 100
PEAKS = 64
PAIRS_AT_ONCE = 2**22


def frames_of(shares: Tensor, frames: int) -> Tensor:
    """Stretches [..., 2] as shares of the clip -> their first and last frames."""
    start, end = (shares * frames).unbind(-1)
    return torch.stack([(start + 1e-3).floor(), (end - 1e-3).ceil() - 1], -1).long().clamp(0, frames - 1)


def one_span_loss(logits: Tensor, targets: Tensor, overlap_weight: float) -> Tensor:
    """`logits` [B, 2, L] and `targets` [B, 2]."""
    frames = logits.shape[-1]
    start, end = (targets * frames).unbind(1)
    first, last = (logits.softmax(-1) @ torch.arange(frames, device=logits.device).to(logits)).unbind(1)
    shared = (torch.minimum(last + 1, end) - torch.maximum(first, start)).clamp(min=0)
    overlap = shared / ((last + 1 - first).clamp(min=0) + end - start - shared)
    # A GPU repeats only the flat form of this loss exactly.
    entropy = F.cross_entropy(logits.flatten(0, 1), frames_of(targets, frames).flatten())
    return 2 * entropy + overlap_weight * (1 - overlap).mean()


def _overlapping(first: Tensor, last: Tensor, best: Tensor) -> Tensor:
    """Which spans of frames [B, N] have an IoU above 0.5 with the `best` [B, 1] of them."""
    best_first, best_last = first.gather(1, best), last.gather(1, best)
    shared = (torch.minimum(last, best_last) + 1 - torch.maximum(first, best_first)).clamp(min=0)
    return 3 * shared > last - first + best_last - best_first + 2


def _best_apart(first: Tensor, last: Tensor, scores: Tensor, count: int, frames: int) -> Tensor:
    """Of spans [B, N], the `count` best that do not overlap much: [B, count, 3], as start, end and score."""
    chosen = []
    for _ in range(count):
        best = scores.argmax(1, keepdim=True)
        bounds = torch.cat([first.gather(1, best), last.gather(1, best) + 1], 1).double() / frames
        chosen.append(torch.cat([bounds, scores.gather(1, best).double()], 1))
        scores = scores.masked_fill(_overlapping(first, last, best), -torch.inf)
    return torch.stack(chosen, 1)


def best_spans(logits: Tensor) -> Tensor:
    """[B, 2, L] -> the five likeliest spans [B, 5, 2] as shares of the clip, no two with an IoU above 0.5.

    Every pair of frames is weighed, so long clips go a few at a time.
    """
    frames = logits.shape[-1]
    first, last = torch.triu_indices(frames, frames, device=logits.device)
    found = []
    for part in logits.split(max(1, PAIRS_AT_ONCE // len(first))):
        scores = part[:, 0, first] + part[:, 1, last]
        found.append(_best_apart(first.expand_as(scores), last.expand_as(scores), scores, SPANS, frames))
    return torch.cat(found)[..., :2]


def moments_loss(logits: Tensor, targets: Tensor) -> Tensor:
    """Whether a moment starts at, ends at or covers each frame. In each, yes and no weigh the same over the batch.

    :param logits: [B, 3, L].
    :param targets: [B, M, 2], as shares of the clip. Negative ones are padding.
    """
    steps = torch.arange(logits.shape[-1], device=logits.device)
    first, last = frames_of(targets, len(steps))[..., None].unbind(2)
    last = torch.maximum(first, last)
    marks = torch.stack([steps == first, steps == last, (first <= steps) & (steps <= last)], 1)
    yes = (marks & (targets[:, None, :, :1] >= 0)).any(2)
    missed = (F.softplus(-logits) * yes).sum((0, 2)) / yes.sum((0, 2)).clamp(min=1)
    invented = (F.softplus(logits) * ~yes).sum((0, 2)) / (~yes).sum((0, 2)).clamp(min=1)
    return (missed + invented).sum() / 2


def best_moments(logits: Tensor) -> list[Tensor]:
    """[B, 3, L] -> for each sample, up to 100 moments [N, 3]: start and end as shares of the clip, and a log score.

    The score is P(start) x P(end) x the mean of P(covered), over the 64 highest peaks of each of the first two.
    """
    frames = logits.shape[-1]
    ends = F.logsigmoid(logits[:, :2].double())
    peaks = ends.masked_fill(ends < F.max_pool1d(ends, 3, 1, 1), -torch.inf)
    heights, places = peaks.topk(min(PEAKS, frames))
    first, last = (grid.flatten(1) for grid in torch.broadcast_tensors(places[:, 0, :, None], places[:, 1, None]))
    sums = F.pad(logits[:, 2].double().sigmoid().cumsum(1), (1, 0))
    covered = (sums.gather(1, last + 1) - sums.gather(1, first)) / (last + 1 - first).clamp(min=1)
    scores = (heights[:, 0, :, None] + heights[:, 1, None]).flatten(1) + covered.clamp(min=1e-30).log()
    found = _best_apart(first, last, scores.masked_fill(last < first, -torch.inf), MOMENTS, frames)
    return [moments[moments[:, 2].isfinite()] for moments in found]
