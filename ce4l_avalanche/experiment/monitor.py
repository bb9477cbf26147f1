"""Watching a run: the progress bar, the clock, and the guard against a loss that is not a number."""

import itertools
import math
import time
from typing import Any

from torch.utils.tensorboard import SummaryWriter
from tqdm import tqdm

from ..engine.strategy import Strategy
from ..messages import progress
from ..training.base import Method
from .store.folder import RunFolder


class Monitor(Method):
    def __init__(self, folder: RunFolder, writer: SummaryWriter | None, samples: list[int], label: str) -> None:
        """`samples` is the size of each experience."""
        super().__init__()
        self._folder = folder
        self._writer = writer
        self._samples = samples
        self._before = list(itertools.accumulate(samples, initial=0))
        self._label = label
        self.events: dict[str, int] = {}
        self.seconds = {"train": 0.0, "steps": 0.0, "eval": 0.0}
        self.bar: tqdm | None = None
        self._since = time.perf_counter()
        self._steps = 0
        """Those that this process has taken in the epoch under way."""

    def _lap(self, *accounts: str) -> None:
        now = time.perf_counter()
        for account in accounts:
            self.seconds[account] += now - self._since
        self._since = now

    def state_dict(self) -> dict[str, Any]:
        if self._writer:
            self._writer.flush()
        if self._steps:
            self._lap("train", "steps")
        return {"events": self._folder.events(), "seconds": self.seconds}

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Any) -> None:
        self.events = state["events"]
        self.seconds = state["seconds"]

    def before_training(self, strategy: Strategy, **kwargs: Any) -> None:
        self._lap()
        self._epochs = strategy.train_epochs

    def before_training_epoch(self, strategy: Strategy, **kwargs: Any) -> None:
        self._lap("train")
        task = strategy.clock.train_exp_counter
        done = self._before[task] * self._epochs + self._samples[task] * strategy.clock.train_exp_epochs
        if self.bar is None:
            shape = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}"
            total = self._before[-1] * self._epochs
            self.bar = progress(total=total, initial=done, bar_format=shape, smoothing=0, delay=0, leave=True)
        self.bar.n = done
        self.bar.set_description_str(f"{self._label} {task + 1}/{len(self._samples)}", refresh=False)
        self._total: Any = 0
        self._share = self._samples[task] / max(len(strategy.dataloader), 1)

    def after_training_iteration(self, strategy: Strategy, **kwargs: Any) -> None:
        self._total = self._total + strategy.loss.detach()
        self._steps += 1
        if self.bar is not None:
            passed_over = strategy.clock.train_epoch_iterations if self._steps == 1 else 0
            self.bar.update(min(self._share * (1 + passed_over), self.bar.total - self.bar.n))

    def after_training_epoch(self, strategy: Strategy, **kwargs: Any) -> None:
        clock = strategy.clock
        loss = float(self._total) / max(self._steps, 1)
        self._steps = 0
        if not math.isfinite(loss):
            raise FloatingPointError(
                f"The loss turned NaN or infinite in epoch {clock.train_exp_epochs + 1} of task "
                f"{clock.train_exp_counter + 1}. Lower the learning rate, or rescale the features."
            )
        self._lap("train", "steps")
        if self.bar is not None:
            self.bar.set_postfix_str(f"loss {loss:.3g}", refresh=False)

    def after_training_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        self._lap("train")
        if self.bar is not None:
            self.bar.n = self._before[strategy.clock.train_exp_counter + 1] * self._epochs

    def before_eval(self, strategy: Strategy, **kwargs: Any) -> None:
        self._lap()

    def after_eval(self, strategy: Strategy, **kwargs: Any) -> None:
        self._lap("eval")

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()
