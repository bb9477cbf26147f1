"""What every scenario shares: from a folder to Avalanche streams."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, TypedDict

import numpy as np
import torch
from avalanche.benchmarks import CLScenario, benchmark_from_datasets, with_classes_timeline, with_task_labels
from avalanche.benchmarks.utils import DataAttribute
from avalanche.benchmarks.utils.classification_dataset import TaskAwareSupervisedClassificationDataset
from avalanche.benchmarks.utils.data_attribute import TaskLabels
from torch import Tensor, nn
from torch.utils.data import Subset

from ..data.detect import open_layout
from ..data.layout import Layout, read_extraction
from ..data.loading import Samples
from ..data.records import Records
from ..data.simulate import demo_folder
from ..errors import raise_problems, require_range
from ..evaluation.scorer import Outcome, Scorer
from ..models.base import AdaptedModel
from .criterion import Criterion
from .streams import Plan, plan_streams

Folder = str | Path | None


class StreamOptions(TypedDict, total=False):
    features: Folder
    views: str | None
    seed: int
    tasks: Sequence[str | int] | None
    split: str | int | None


@dataclass
class NewInput:
    """A file to predict on. `rows` [T, C] are its features, unless the model reads video."""

    path: Path
    rows: np.ndarray
    rate: float | None


class Benchmark(CLScenario):
    """An Avalanche benchmark that also knows its model, loss, optimiser and scores.

    :param data: the data folder. None is the simulated demo.
    :param features: where the features are, if not inside `data`.
    :param views: the views to train on, joined by "+". The default is all. Every view is scored.
    :param seed: sets the task order, the model's first weights and the scorer's draws.
    :param tasks: the tasks in training order. The others form the `excluded_*` streams.
    :param split: which of several MS-TCN splits.
    """

    name: str
    scorer: Scorer
    epochs: int
    batch_size: int
    eval_batch_size: ClassVar[int] = 256
    drop_last: ClassVar[bool] = False
    model: dict[str, Any]
    """`kind` names an `AdaptedModel` class, and the rest are its arguments."""

    def __init__(
        self,
        data: Folder = None,
        *,
        features: Folder = None,
        views: str | None = None,
        seed: int = 0,
        tasks: Sequence[str | int] | None = None,
        split: str | int | None = None,
    ) -> None:
        require_range(0, 2**32 - 1, seed=seed)
        self._layout = layout = open_layout(demo_folder() if data is None else data, features, split)
        records = self._read(layout)
        raise_problems(layout.problems)
        plan = plan_streams(records, layout.root, views, tasks, seed)
        self.seed, self.tasks, self.views, self.classes = seed, plan.tasks, plan.views, records.classes
        self.notes, self.simulated = records.notes, layout.is_simulated(plan.items)
        for name, found in plan.streams.items():
            if empty := [task for task, rows in found.items() if not rows]:
                self.notes.append(f"{name} has no sample of {', '.join(empty)}, so its means cover the other tasks")
        self._items: list[Any] = plan.items
        self._samples, checksum = self._load(plan)
        self._rows = plan.streams
        whole_stream = set(plan.tasks) == set(records.tasks or (item.task for item in records.items))
        self._official = records.official and whole_stream and not self.simulated
        self._fingerprint = hashlib.sha256(f"{records.digest()}{checksum}".encode()).hexdigest()[:16]
        self.stream_tasks = {name: list(rows) for name, rows in plan.streams.items() if name != "train"}
        self.criterion = Criterion(self._loss, self._samples, self.drop_last)
        datasets = {name: [self._dataset(rows) for rows in found.values()] for name, found in plan.streams.items()}
        streams = list(with_classes_timeline(with_task_labels(benchmark_from_datasets(**datasets))).streams.values())
        super().__init__(streams)
        for stream in streams:
            stream.benchmark = self
            for experience, task in zip(stream, plan.streams[stream.name], strict=True):
                experience.task_name = task

    def _dataset(self, rows: list[int]) -> TaskAwareSupervisedClassificationDataset:
        # Task label 0 throughout: any other would tell the task to the model, and make Joint oversample.
        attributes = [DataAttribute([self._target(row) for row in rows], "targets"), TaskLabels([0] * len(rows))]
        return TaskAwareSupervisedClassificationDataset(
            [Subset(self._samples, rows)],
            data_attributes=[*attributes, DataAttribute(rows, "rows")],
            collate_fn=self._samples.collate,
        )

    def _read(self, layout: Layout) -> Records[Any]:
        raise NotImplementedError

    def _load(self, plan: Plan) -> tuple[Samples, int]:
        """The samples of `plan.items` and a checksum of their features. Sets `model`, and may add streams."""
        raise NotImplementedError

    def _target(self, row: int) -> int:
        """One class for each sample, for the stock plugins that balance by class."""
        return 0

    def _loss(self, output: Any, y: Any) -> Tensor:
        raise NotImplementedError

    def _guess(self, train: list[int], rows: list[int]) -> list[Outcome]:
        """The label-only outcomes on `rows` of one task, whose training rows are `train`."""
        raise NotImplementedError

    def _training_rows(self) -> list[int]:
        return [row for rows in self._rows["train"].values() for row in rows]

    def label_only(self, stream: str) -> tuple[list[dict[str, float] | None], dict[str, float] | None]:
        """What a predictor that sees no video scores on each task of a stream, and on all its samples."""
        train = self._rows["train"]
        outcomes = [
            self._guess(train.get(task) or self._training_rows(), rows) if rows else []
            for task, rows in self._rows[stream].items()
        ]
        pooled = [outcome for some in outcomes for outcome in some]
        return [self.scorer.score_outcomes(some) for some in outcomes], self.scorer.score_outcomes(pooled)

    def make_model(self) -> AdaptedModel:
        """A new model, with the same first weights for the same seed."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(self.seed)
            return build_model(self.model)

    def make_optimizer(self, model: nn.Module) -> torch.optim.Optimizer:
        raise NotImplementedError

    def _recipe(self) -> dict[str, Any]:
        """All that `_predict` needs once the data is gone."""
        files = {span.file for span in self._items[0].spans()}
        video = getattr(self._items[0], "video", None)
        rates = {v.rate for v in ([video] if self._layout.name == "EgoExoLearn" and video else self._layout.videos())}
        return {
            "model": self.model,
            "classes": self.classes,
            "rate": rates.pop() if len(rates) == 1 else None,
            "channels_first": any(file.channels_first for file in files),
            "extraction": read_extraction(self._layout.extracted_folder)
            if any(file.path.is_relative_to(self._layout.extracted_folder) for file in files)
            else None,
        }

    @classmethod
    def _predict(
        cls, model: AdaptedModel, recipe: dict[str, Any], inputs: Sequence[NewInput], question: str | None
    ) -> list[dict[str, Any]]:
        """Answers for new files, as plain values. Calls the model once for each answer."""
        return [cls._predict_one(model, recipe, one) for one in inputs]

    @classmethod
    def _predict_one(cls, model: AdaptedModel, recipe: dict[str, Any], new: NewInput) -> dict[str, Any]:
        raise NotImplementedError


def build_model(spec: dict[str, Any]) -> AdaptedModel:
    return AdaptedModel.kinds[spec["kind"]](**{key: value for key, value in spec.items() if key != "kind"})
