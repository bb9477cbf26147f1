"""Continual temporal action segmentation."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Unpack

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from ..data.layout import Layout
from ..data.loading import Samples
from ..data.own import OwnData
from ..data.records import Records, Timeline
from ..data.store import store_timelines
from ..errors import InputError, require_range, suggest
from ..evaluation import figures
from ..evaluation.scorer import Outcome, Scorer, to_numpy
from ..evaluation.segmentation import runs, segmentation_scores
from ..models.base import AdaptedModel
from ..models.mstcn import PADDING_LABEL, Padded, segmentation_loss
from .base import Benchmark, Folder, NewInput, StreamOptions
from .streams import Plan

PAPER_STRIDE, PAPER_RATE = 5, 5
TASKS_PICTURED = 8


class TimelineSamples(Samples):
    """x is [T, C] at the stride. y is at the stride too in training, and has every frame's label otherwise."""

    def __init__(self, timelines: Sequence[Timeline], stride: int) -> None:
        stored, starts = store_timelines(timelines, stride)
        self.values, self.checksum, self.stride = stored.values, stored.checksum, stride
        self.starts = [starts[timeline.video.features] for timeline in timelines]
        self.labels = [timeline.labels[: stored.lengths[timeline.video.features]] for timeline in timelines]
        self.training = [timeline.split == "train" for timeline in timelines]
        self.differences = [abs(len(t.labels) - stored.lengths[t.video.features]) for t in timelines]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[Tensor, Tensor]:
        labels = self.labels[row]
        strided = labels[:: self.stride]
        y = torch.from_numpy((strided if self.training[row] else labels).astype(np.int64))
        return self.values[self.starts[row] : self.starts[row] + len(strided)], y

    def join(self, xs: Sequence[Tensor], ys: Sequence[Tensor]) -> tuple[Tensor | Padded, Tensor]:
        x, lengths = pad_sequence(list(xs), batch_first=True), tuple(map(len, xs))
        return x if len(set(lengths)) == 1 else Padded(x, lengths), pad_sequence(list(ys), True, PADDING_LABEL)


class SegmentationScorer(Scorer):
    metrics = ("acc", "edit", "f1@10", "f1@25", "f1@50", "f1@avg")

    def __init__(self, classes: list[str], stride: int, background: int | None) -> None:
        self.classes, self.stride, self.background = classes, stride, background

    def read(self, output: Tensor, y: Tensor, rng: np.random.Generator) -> list[Outcome]:
        predictions = to_numpy(output[:, -1].argmax(-1)).astype(np.int32)
        if y.shape[1] != predictions.shape[1]:
            predictions = predictions.repeat(self.stride, 1)
        targets = [labels[labels != PADDING_LABEL] for labels in to_numpy(y).astype(np.int32)]
        return [(guess[: len(labels)], labels) for guess, labels in zip(predictions, targets, strict=True)]

    def score(self, predictions: Sequence[Any], targets: Sequence[Any]) -> dict[str, float]:
        return segmentation_scores(predictions, targets, self.background)

    def picture(self, outcomes: Mapping[str, Sequence[Outcome]]) -> Figure:
        strips = {}
        for task, videos in list(outcomes.items())[:TASKS_PICTURED]:
            strips[f"{task}: true"], strips[f"{task}: predicted"] = videos[0][::-1]
        return figures.timelines(strips, self.classes)


class ContinualSegmentation(Benchmark):
    """Label every frame, with MS-TCN. For the other arguments see `Benchmark`.

    :param stride: the model sees every stride-th row. The default is the paper's 5; for your own data it is
        whatever comes closest to the paper's 5 rows a second.
    :param background: a class, by name or index, to leave out of Edit and F1. By default every class counts.
    """

    name, epochs, batch_size, eval_batch_size = "segmentation", 150, 1, 1
    _samples: TimelineSamples

    def __init__(
        self,
        data: Folder = None,
        *,
        stride: int | None = None,
        background: int | str | None = None,
        lr: float = 5e-4,
        smoothing: float = 0.15,
        stages: int = 4,
        layers: int = 10,
        channels: int = 64,
        **options: Unpack[StreamOptions],
    ) -> None:
        require_range(1, stride=stride, stages=stages, layers=layers, channels=channels)
        require_range(0, lr=lr, smoothing=smoothing)
        self._stride, self._background, self._lr, self._smoothing = stride, background, lr, smoothing
        self.model = {"kind": "Segmenter", "stages": stages, "layers": layers, "channels": channels}
        super().__init__(data, **options)

    def _read(self, layout: Layout) -> Records[Timeline]:
        return layout.timelines()

    def _load(self, plan: Plan) -> tuple[Samples, int]:
        background = self.classes.index(self._background) if self._background in self.classes else self._background
        if isinstance(background, str) or not 0 <= (background or 0) < len(self.classes):
            raise InputError(f"background is {background!r}. Name a class.{suggest(str(background), self.classes)}")
        rate = min(timeline.video.rate or PAPER_RATE for timeline in self._items)
        default = max(1, round(rate / PAPER_RATE)) if isinstance(self._layout, OwnData) else PAPER_STRIDE
        samples = TimelineSamples(self._items, self._stride or default)
        if cut := np.count_nonzero(samples.differences):
            self.notes.append(
                f"{cut:,} videos differ in length from their labels, by at most {max(samples.differences)} frames, "
                "and were cut to the shorter"
            )
        self.scorer = SegmentationScorer(self.classes, samples.stride, background)
        self.model |= {"width": samples.values.shape[1], "classes": len(self.classes)}
        return samples, samples.checksum

    def _target(self, row: int) -> int:
        return int(np.bincount(self._samples.labels[row]).argmax())

    def _loss(self, output: Tensor, y: Tensor) -> Tensor:
        labels = y if y.shape[1] == output.shape[2] else y[:, :: self._samples.stride]
        return segmentation_loss(output, labels, self._smoothing)

    @cached_property
    def _commonest(self) -> int:
        return int(np.bincount(np.concatenate([self._samples.labels[row] for row in self._training_rows()])).argmax())

    def _guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """The most frequent training class, on every frame."""
        return [(np.full_like(self._samples.labels[row], self._commonest), self._samples.labels[row]) for row in rows]

    def make_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        return torch.optim.Adam([{"params": model.parameters(), "protocol": {"restart": True}}], lr=self._lr)

    def _recipe(self) -> dict[str, Any]:
        return super()._recipe() | {"stride": self._samples.stride}

    @classmethod
    def _predict_one(cls, model: AdaptedModel, recipe: dict[str, Any], new: NewInput) -> dict[str, Any]:
        x = torch.from_numpy(np.array(new.rows[:: recipe["stride"]], dtype=np.float32))
        labels = to_numpy(model(x[None])[0, -1].argmax(-1)).repeat(recipe["stride"])[: len(new.rows)]
        segments = []
        for label, start, end in zip(*(part.tolist() for part in runs(labels)), strict=True):
            seconds = {"start": start / new.rate, "end": end / new.rate} if new.rate else {}
            segments.append({**seconds, "start_row": start, "end_row": end, "label": recipe["classes"][label]})
        return {"segments": segments}
