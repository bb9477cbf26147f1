"""Random data at the paper's shapes, and the three ways to train on it that the benchmark compares."""

import copy
import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.data import DataLoader

from ce4l_avalanche.benchmarks import (
    Acceleration,
    ContinualAnticipation,
    ContinualPlanning,
    ContinualSegmentation,
    ContinualSkill,
)
from ce4l_avalanche.evaluation import ce4l_evaluator

import textbook


@dataclass
class Workload:
    benchmark: Any
    model: nn.Module
    optimizer: torch.optim.Optimizer
    loss: Callable[..., Tensor]
    read: Callable[[int], tuple[Tensor, ...]]
    """One sample from its file, as the public code reads it."""
    clip: float | None = None

    def __post_init__(self) -> None:
        self.device = next(self.model.parameters()).device
        samples = [self.read(index) for index in range(len(self))]
        self.in_memory = [torch.stack(field).to(self.device) for field in zip(*samples, strict=True)]
        self.steps = -(-len(self) // self.benchmark.batch_size)

    def __len__(self) -> int:
        return len(self.benchmark.train_stream[0].dataset)

    def __getitem__(self, index: int) -> tuple[Tensor, ...]:
        return self.read(index)

    def train(self, batches: Iterable[Sequence[Tensor]]) -> None:
        for batch in batches:
            self.optimizer.zero_grad()
            self.loss(*(field.to(self.device) for field in batch)).backward()
            if self.clip:
                nn.utils.clip_grad_norm_(self.model.parameters(), self.clip)
            self.optimizer.step()

    def baseline_a(self) -> None:
        self.train(DataLoader(self, self.benchmark.batch_size, shuffle=True))  # type: ignore[arg-type]

    def baseline_b(self) -> None:
        order = torch.randperm(len(self), device=self.device).split(self.benchmark.batch_size)
        self.train([field[rows] for field in self.in_memory] for rows in order)


def strategy(kind: Any, benchmark: Any, device: str, speed_ups: Sequence[str] = ()) -> Any:
    benchmark.criterion.acceleration = Acceleration(**dict.fromkeys(speed_ups, True))
    model = benchmark.make_model()
    parts = {"model": model, "optimizer": benchmark.make_optimizer(model), "criterion": benchmark.criterion}
    sizes = {"train_mb_size": benchmark.batch_size, "eval_mb_size": benchmark.eval_batch_size, "train_epochs": 1}
    return kind(**parts, **sizes, device=device, evaluator=ce4l_evaluator(benchmark))


def second_task_epoch(kind: Any, benchmark: Any, device: str, speed_ups: Sequence[str] = ()) -> Callable[[], None]:
    """One epoch of task 2 through Avalanche's own hooks, without the set-up that a task pays only once."""
    benchmark = copy.copy(benchmark)  # A criterion follows one strategy's schedule, so each gets its own.
    benchmark.criterion = copy.copy(benchmark.criterion)
    trainer = strategy(kind, benchmark, device, speed_ups)
    trainer.train(benchmark.train_stream[0])
    trainer.experience, trainer.train_epochs = benchmark.train_stream[1], 10**6
    trainer._before_training_exp()

    def epoch() -> None:
        trainer._before_training_epoch()
        trainer.training_epoch()
        trainer._after_training_epoch()

    return epoch


def write_videos(root: Path, videos: int, shape: tuple[int, int], fps: int) -> list[str]:
    """Two tasks over the same files, so that a second task can be timed too. Returns the first task's videos."""
    (root / "features").mkdir(parents=True)
    rows = ["video,task,view,split,fps"]
    for video in range(videos):
        torch.save(torch.randn(shape), root / "features" / f"a{video}.pt")
        (root / "features" / f"b{video}.pt").hardlink_to(root / "features" / f"a{video}.pt")
        rows += [f"{task}{video},{task},ego,train,{fps}" for task in "ab"]
    torch.save(torch.randn(shape), root / "features" / "held.pt")
    (root / "videos.csv").write_text("\n".join([*rows, f"held,a,ego,test,{fps}"]))
    return [f"a{video}" for video in range(videos)]


def write_segments(root: Path, videos: list[str], count: int, seconds: int, classes: int) -> None:
    names = [*videos, *(name.replace("a", "b") for name in videos), "held"]
    rows = (f"{v},{3 + i * seconds},{3 + (i + 1) * seconds},c{i % classes:02}" for v in names for i in range(count))
    (root / "segments.csv").write_text("\n".join(["video,start,end,label", *rows]))


def segmentation(root: Path, device: str, videos: int = 3, frames: int = 20_000) -> Workload:
    names = write_videos(root, videos, (frames, 1024), 25)
    write_segments(root, names, 27, (frames // 25 - 3) // 27, 27)
    benchmark, model = ContinualSegmentation(root, tasks=["a", "b"]), textbook.MSTCN(1024, 28).to(device)
    labels = benchmark.train_stream[0].dataset[0][1]
    return Workload(
        benchmark,
        model,
        torch.optim.Adam(model.parameters(), 5e-4),
        lambda x, y: textbook.segmentation_loss(model(x), y),
        lambda index: (torch.load(root / "features" / f"{names[index]}.pt")[::5].T.contiguous(), labels),
    )


def skill(root: Path, device: str, clips: int, pairs: int = 512) -> Workload:
    names = write_videos(root, clips, (10, 1024), 1)
    every = list(itertools.combinations(range(clips), 2))
    chosen = [every[index] for index in np.random.default_rng(0).choice(len(every), pairs, replace=False)]
    rows = [f"{task}{better},{task}{worse}" for task in "ab" for better, worse in chosen]
    (root / "pairs.csv").write_text("\n".join(["better,worse", *rows, "held,a0"]))
    model = textbook.RAAN(1024).to(device)

    def loss(better: Tensor, worse: Tensor) -> Tensor:
        noise = 0.01 * torch.randn_like(better[0])
        return model(better + noise, worse + noise)

    return Workload(
        ContinualSkill(root, tasks=["a", "b"]),
        model,
        torch.optim.Adam(model.parameters(), 1e-4),
        loss,
        lambda index: tuple(torch.load(root / "features" / f"{names[clip]}.pt") for clip in chosen[index]),
    )


def forecasting(root: Path, device: str, planning: bool, videos: int) -> Workload:
    """Ten-minute videos with 128 windows each."""
    classes, steps = (27, 8) if planning else (19, 1)
    names = write_videos(root, videos, (3000, 768), 5)
    write_segments(root, names, 128 + 8 * planning, 4, classes)
    benchmark = (ContinualPlanning if planning else ContinualAnticipation)(root, tasks=["a", "b"])
    model, dataset = textbook.RelationNetwork(768, classes * steps).to(device), benchmark.train_stream[0].dataset
    targets = [dataset[index][1] for index in range(len(dataset))]

    def read(index: int) -> tuple[Tensor, ...]:
        rows = torch.load(root / "features" / f"{names[index // 128]}.pt")[index % 128 * 20 :][:11]
        return F.interpolate(rows.T[None], size=5, mode="linear")[0].T, targets[index]

    def loss(x: Tensor, y: Tensor) -> Tensor:
        return F.cross_entropy(model(x).view(-1, classes), y.flatten() if planning else y)

    optimizer = torch.optim.SGD(model.parameters(), 0.003, momentum=0.9, nesterov=True, weight_decay=1e-4)
    return Workload(benchmark, model, optimizer, loss, read, clip=20)
