"""Horizon's bridge between views: what a task's classes would look like from a view that the task lacks."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..engine.strategy import Strategy, batches, model_of
from .readout import require_room
from .state import DOUBLE
from .symmetric import mirrored, triangle_bytes

PENALTY = 0.1
"""Of the ridge map, as a share of a channel's mean variance."""
DRAWS = 128
"""The made-up clips of each class."""


def has_pairs(task: Any) -> bool:
    return any(len(by_view) > 1 for by_view in _by_pair(task).values())


def bridge_bytes(task_views: Iterable[Sequence[str]], width: int, chunks: int, classes: int) -> int:
    """What a `Bridge` keeps at most, for tasks with these views."""
    sets = {frozenset(views) for views in task_views}
    pairs = {pair for views in sets for pair in itertools.combinations(sorted(views), 2)}
    group = DOUBLE * classes * (1 + chunks * width) + triangle_bytes(width)
    return len(pairs) * triangle_bytes(2 * width + 1) + sum(map(len, sets)) * group


def _by_pair(task: Any) -> dict[str, dict[str, list[int]]]:
    """pair name -> view -> places in the task's data set"""
    pairs: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for place, (name, (_, view)) in enumerate(zip(task.pair_names, task.dataset.tasks_and_views, strict=True)):
        if name is not None:
            pairs[name][view].append(place)
    return pairs


def _described(strategy: Strategy, dataset: Any) -> Iterator[tuple[Tensor, Tensor]]:
    """For each sample, the descriptions [N, chunks, C] of its one clip or of its steps, and their labels [N]."""
    model = model_of(strategy)
    for x, y in batches(strategy, dataset):
        described = model.slot.describe(model.encode(x)).values.unflatten(-1, (-1, model.width))
        yield from zip(described, y.view(len(y), -1), strict=True)


def _jittered(matrix: Tensor) -> Tensor:
    """Few samples leave some directions undetermined. This decides them, whatever the rounding."""
    jitter = 1e-6 * matrix.abs().mean() + 1e-12
    return matrix + jitter * torch.eye(len(matrix), dtype=matrix.dtype, device=matrix.device)


def _noise(covariance: Tensor, seed: int) -> Tensor:
    """[DRAWS, 1, C]. A clip's parts get the same noise, since what differs between clips mostly lasts."""
    normal = torch.from_numpy(np.random.RandomState(seed).standard_normal((DRAWS, len(covariance))))
    return (normal.to(covariance) @ torch.linalg.cholesky(_jittered(covariance)).T)[:, None]


def _crossing(gram: Tensor) -> Callable[[Tensor], Tensor]:
    """From the sum of the outer products of paired rows [source, target, 1], a random map of [DRAWS, chunks, C].

    Ridge regression keeps only the directions that the paired classes show, and the best rotation keeps all. Each
    draw lies somewhere between the two, and gets noise as large as the ridge map's errors.
    """
    width = len(gram) // 2
    mean = gram[-1, :-1] / gram[-1, -1]
    covariance = gram[:-1, :-1] / gram[-1, -1] - mean.outer(mean)
    source, cross = covariance[:width, :width], covariance[:width, width:]
    identity = torch.eye(width, dtype=gram.dtype, device=gram.device)
    ridge = torch.linalg.solve(_jittered(source) + PENALTY * source.diagonal().mean() * identity, cross)
    left, _, right = torch.linalg.svd(_jittered(cross))
    to_error = torch.cat([-ridge, identity])
    errors = _noise(to_error.T @ covariance @ to_error, seed=1)
    blend = torch.linspace(0, 1, DRAWS, dtype=gram.dtype, device=gram.device)[:, None, None]
    rotation = left @ right

    def cross_over(clips: Tensor) -> Tensor:
        centred = clips - mean[:width]
        return torch.lerp(centred @ ridge, centred @ rotation, blend) + mean[width:] + errors

    return cross_over


class Bridge:
    """Running sums alone, so it keeps no sample, and the order of the tasks cannot matter.

    :param pairs: source view -> target view -> the outer products of paired rows. Each pair of views stands once.
    :param groups: for each view of each set of views that tasks have had: "view", "views", and the samples' "counts"
        [K], "sums" [chunks, C, K] and rows' "products" [C, C].
    """

    def __init__(self, pairs: dict[str, dict[str, Tensor]], groups: list[dict[str, Any]]) -> None:
        self.pairs = pairs
        self.groups = groups

    def add(self, strategy: Strategy, task: Any, classes: int) -> None:
        view_of = [view for _, view in task.dataset.tasks_and_views]
        views = sorted(set(view_of))
        maps = len(views) * (len(views) - 1) // 2
        cure = "Train on fewer views, or set bridge=False."
        require_room(maps * (2 * model_of(strategy).width) ** 2, f"Horizon's bridges between {len(views)} views", cure)
        for view in views:
            places = [place for place, other in enumerate(view_of) if other == view]
            self._add_group(strategy, task.dataset.subset(places), view, views, classes)
        by_pair = _by_pair(task).values()
        for first, second in itertools.combinations(views, 2):
            if matched := [pair for by_view in by_pair for pair in zip(by_view[first], by_view[second], strict=False)]:
                sides = (_described(strategy, task.dataset.subset(list(side))) for side in zip(*matched, strict=True))
                for one, other in zip(*sides, strict=True):
                    self._add_pair(first, second, one, other)

    def _add_group(self, strategy: Strategy, dataset: Any, view: str, views: list[str], classes: int) -> None:
        group = next((group for group in self.groups if (group["view"], group["views"]) == (view, views)), None)
        if group is None:
            group = {"view": view, "views": views, "counts": 0, "sums": 0, "products": 0}
            self.groups.append(group)
        for described, labels in _described(strategy, dataset):
            clips = described[labels >= 0].double()
            members = F.one_hot(labels[labels >= 0], classes).double()
            rows = clips.flatten(0, 1)
            group["counts"] += members.sum(0)
            group["sums"] += torch.einsum("nmc,nk->mck", clips, members)
            group["products"] += rows.T @ rows

    def _add_pair(self, first: str, second: str, one: tuple[Tensor, Tensor], other: tuple[Tensor, Tensor]) -> None:
        """Steps of two videos pair up where their labels agree."""
        steps = min(len(one[1]), len(other[1]))
        agree = (one[1][:steps] == other[1][:steps]) & (one[1][:steps] >= 0)
        both = torch.cat([one[0][:steps], other[0][:steps]], -1)[agree].flatten(0, 1).double()
        if len(both):
            rows = F.pad(both, (0, 1), value=1.0)
            to_others = self.pairs.setdefault(first, {})
            to_others[second] = to_others.get(second, 0) + rows.T @ rows

    def _maps_from(self, view: str) -> dict[str, Tensor]:
        grams = {other: mirrored(gram) for other, gram in self.pairs.get(view, {}).items()}
        for other, to_others in self.pairs.items():
            if view in to_others:
                gram = mirrored(to_others[view])
                swapped = [*np.roll(np.arange(len(gram) - 1), len(gram) // 2).tolist(), len(gram) - 1]
                grams[other] = gram[swapped][:, swapped]
        return grams

    def lessons(self) -> Iterator[tuple[Tensor, int, float]]:
        """Made-up descriptions [DRAWS, chunks * C] from a lacking view, their class, and the weight of each."""
        for group in self.groups:
            grams = [gram for view, gram in self._maps_from(group["view"]).items() if view not in group["views"]]
            counts = group["counts"]
            if not grams or not counts.any():
                continue
            means = group["sums"] / counts.clamp(min=1)
            scatter = mirrored(group["products"]) - torch.einsum("mck,mdk->cd", group["sums"], means)
            spread = _noise(scatter / (len(means) * counts.sum()), seed=0)
            for cross_over in map(_crossing, grams):
                for label in counts.nonzero().flatten().tolist():
                    weight = float(counts[label]) / (DRAWS * len(group["views"]))
                    yield cross_over(means[..., label] + spread).flatten(1).float(), label, weight

    def state(self, symmetric: Callable[[Tensor], Any]) -> dict[str, Any]:
        """The arguments that make it again, with each symmetric matrix passed through `symmetric`."""
        pairs = {view: {other: symmetric(gram) for other, gram in to.items()} for view, to in self.pairs.items()}
        return {"pairs": pairs, "groups": [group | {"products": symmetric(group["products"])} for group in self.groups]}

    def add_classes(self, widen: Callable[[Tensor, float], Tensor]) -> None:
        for group in self.groups:
            group |= {name: widen(group[name], 0.0) for name in ("counts", "sums")}
