"""What anticipation, planning and recognition share: five rows of features into a head for clips."""

from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..data.derived import CONTEXT_SECONDS
from ..data.features.cache import Resampling, resample, store_spans
from ..data.layout import Layout
from ..data.records import UNLABELLED, Item
from ..data.video.pipeline import Window
from ..engine.loading import Samples
from ..engine.recipe import Annealing, Recipe
from ..errors import InputError, require_range
from ..models.base import range_means
from ..models.clips import ClipClassifier
from ..models.heads.relation import FRAMES
from .base import Benchmark, Folder
from .head_choice import HeadChoice
from .predicting import Info, NewInput

FORECASTING_RECIPE = Recipe(
    optimizer=partial(torch.optim.SGD, momentum=0.9, nesterov=True, weight_decay=1e-4), schedule=Annealing, clip=20.0
)


class ClipSamples(Samples):
    """Each item's features as a clip x [5, C], from the feature cache.

    :param items: segments, or any items with one span of features.
    :param targets: y for each of them, [N, ...].
    :param how: "average" takes the means of five equal parts, and "interpolate" five points in time.
    """

    def __init__(self, items: Sequence[Item], targets: Tensor, how: Resampling = "average") -> None:
        if len(targets) != len(items):
            raise InputError(f"ClipSamples got {len(items)} items and {len(targets)} targets. Give one for each.")
        spans = [item.spans()[0] for item in items]
        stored, places = store_spans(spans, FRAMES, how, single_rows=how == "average")
        self.values = stored.values
        self.checksum = stored.checksum
        self.places = torch.tensor([places[span] for span in spans])
        self.targets = targets
        self.width = stored.values.shape[2]
        """C"""
        self.one_row = stored.values.shape[1] == 1
        if self.one_row:
            self.float_bytes = Fraction(stored.values.element_size(), FRAMES)

    def _as_clips(self, values: Tensor) -> Tensor:
        return values.float().repeat_interleave(FRAMES, -2) if self.one_row else values

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        return self._as_clips(self.values[self.places[row]]), self.targets[row]

    def features(self, row: int) -> Tensor:
        return self[row][0]

    def batch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        rows = rows.to(self.device, non_blocking=True)
        return self._as_clips(self.values.index_select(0, self.places[rows])), self.targets[rows]


class ClipBenchmark(Benchmark):
    epochs = 40
    model_class = ClipClassifier
    steps: int | None = None
    """The length of a plan."""

    def __init__(self, data: Folder, lr: float, head: HeadChoice, **options: Any) -> None:
        require_range(0, lr=lr)
        self.lr = lr
        self._head = head
        super().__init__(data, **options)

    def _clips(self, items: Sequence[Item], targets: Tensor, how: Resampling) -> ClipSamples:
        self.notes += self._head.notes()
        return ClipSamples(items, targets, how)

    def classes_taught(self, item: Item) -> Sequence[int]:
        return item.class_ids()

    def _cross_entropy(self, output: Tensor, y: Tensor) -> Tensor:
        """Over the classes that have weights. A held-out target of any other class adds nothing."""
        if output.shape[-1] == self.n_outputs:
            return F.cross_entropy(output, y)
        if y.is_floating_point():
            return F.cross_entropy(output[:, : self.n_outputs], y[:, : self.n_outputs])
        known = torch.where(y < self.n_outputs, y, UNLABELLED)
        return F.cross_entropy(output[:, : self.n_outputs], known).where((known >= 0).any(), 0)

    def model_arguments(self) -> dict[str, Any]:
        shape = {"width": self.samples.width, "classes": self.n_outputs, "steps": self.steps}
        return shape | self._head.arguments()


def seconds_ahead(layout: Layout) -> float:
    """How far past its own time a feature row has seen, as far as that is recorded."""
    recorded = (layout.extracted.extraction or {}).get("window")
    return Window(**recorded).offsets[-1] if recorded else 0


def look_ahead_notes(layout: Layout) -> list[str]:
    """A forecast is no forecast if the window of its last row reaches into the future."""
    if (ahead := seconds_ahead(layout)) <= 0:
        return []
    return [
        f"each feature row sees {ahead:g} s ahead, towards what is to be predicted, so the scores are too good. "
        "Extract with --causal"
    ]


def last_window(new: NewInput) -> Tensor:
    """A file's last two seconds as a batch [1, 5, C], cut as for training."""
    if new.rate is None:
        raise InputError(f"{new.path}: its rows per second are not known. Give them with --fps.")
    needed = int(new.rate * CONTEXT_SECONDS) + 1
    if len(new.rows) < needed:
        raise InputError(f"{new.path}: is too short. Give more than {CONTEXT_SECONDS} seconds.")
    return torch.from_numpy(resample(new.rows[-needed:], FRAMES, "interpolate"))[None]


def whole_clip(rows: Tensor, steps: int = FRAMES) -> Tensor:
    """`NewInput.clip` in a form that exports for any length: [T, C] -> [1, steps, C]."""
    edges = torch.arange(steps + 1, device=rows.device) * rows.shape[0]
    return range_means(rows, edges[:-1] // steps, (edges[1:] + steps - 1) // steps)[None]


def last_rows(rows: Tensor, info: Info) -> Tensor:
    """Likewise `last_window`. A shorter video's first row is repeated."""
    if info["rate"] is None:
        raise InputError("This run's videos differ in their rows a second, so an export cannot know two seconds.")
    places = torch.arange(-int(info["rate"] * CONTEXT_SECONDS) - 1, 0, device=rows.device) + rows.shape[0]
    return F.interpolate(rows[places.clamp(min=0)].T[None], size=FRAMES, mode="linear", align_corners=False).mT


def likeliest_classes(logits: Tensor, classes: Sequence[str]) -> dict[str, Any]:
    """[classes] -> the best `label`, and the `top5` with their probabilities."""
    shares, labels = logits.softmax(-1).sort(descending=True)
    names = [classes[label] for label in labels[:5]]
    return {"label": names[0], "top5": dict(zip(names, shares[:5].tolist(), strict=True))}
