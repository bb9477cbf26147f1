"""The contract of a method."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from avalanche.core import SupervisedPlugin
from avalanche.training import Naive
from avalanche.training.templates import BaseTemplate

from ..benchmarks import Benchmark, ContinualRecognition, ContinualSegmentation
from ..engine.randomness import seed_everything
from ..engine.strategy import Strategy
from ..experiment.execution import methods_of
from ..experiment.store.checkpoint import RunCheckpointPlugin
from ..experiment.store.identity import Identity
from ..parts import class_of, name_of
from ..training.state import storage_of, unrecorded_settings
from .common import checking, require, same_weights, short_strategy


class _Stopped(Exception):
    pass


class _StopAt(SupervisedPlugin):
    """Stands in for a kill, as an epoch of task 2 begins."""

    epoch: int | None = None

    def before_training_epoch(self, strategy: Strategy, **kwargs: Any) -> None:
        if (strategy.clock.train_exp_counter, strategy.clock.train_exp_epochs) == (1, self.epoch):
            raise _Stopped

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, *_: Any) -> None:
        pass


def _train(method: Callable[..., Any], benchmark: Benchmark, path: Path, stop_at: int | None = None) -> Strategy:
    """From the checkpoint at `path`, if there is one, to the end of the stream or to `stop_at`."""
    seed_everything(0)
    stop = _StopAt()
    stop.epoch = stop_at
    kind = class_of(method)
    if isinstance(kind, type) and issubclass(kind, BaseTemplate):
        strategy = short_strategy(method, benchmark, plugins=[stop])
    else:
        strategy = short_strategy(Naive, benchmark, plugins=[method(), stop])
    checkpoint = RunCheckpointPlugin(path, 0, Identity({}, {}, benchmark.fingerprint))
    done = checkpoint.restore(strategy, benchmark.train_stream)
    with suppress(_Stopped):
        for experience in benchmark.train_stream[done:]:
            strategy.train(experience)
    return strategy


def _scores(strategy: Strategy, benchmark: Benchmark) -> dict[str, Any]:
    stream = next(iter(benchmark.stream_tasks))
    seed_everything(0)
    strategy.eval(benchmark.streams[stream])
    return strategy.evaluator.scores.summary(stream)


def _check_on(method: Callable[..., Any], benchmark: Benchmark, folder: Path) -> None:
    name = name_of(method)
    whole = _train(method, benchmark, folder / "whole")
    for plugin in methods_of(whole):
        require(storage_of(plugin) >= 0, f"{name_of(plugin)}.storage() must be a count.")
        hooks = [word for word in dir(plugin) if word.startswith(("before_", "after_"))]
        unknown = [hook for hook in hooks if not hasattr(SupervisedPlugin, hook) and callable(getattr(plugin, hook))]
        require(not unknown, f"Avalanche never calls {name_of(plugin)}.{', '.join(unknown)}. Check the spelling.")
        lost = ", ".join(unrecorded_settings(plugin))
        require(not lost, f"{name_of(plugin)} must keep {lost} as an attribute, for a resume to notice a change.")
    again = _train(method, benchmark, folder / "again")
    require(
        same_weights(whole.model, again.model),
        f"Two runs of {name} with one seed differ. Draw from the global generator of torch, NumPy or Python.",
    )

    expected = _scores(whole, benchmark)
    for epoch, moment in ((0, "between two tasks"), (1, "in the middle of a task")):
        path = folder / f"stopped{epoch}"
        _train(method, benchmark, path, stop_at=epoch)
        resumed = _train(method, benchmark, path)
        require(
            same_weights(whole.model, resumed.model) and _scores(resumed, benchmark) == expected,
            f"On {benchmark.name}, a run of {name} that is resumed {moment} differs from an unbroken one. "
            "state_dict must hold all that it has learned, and load_state_dict must take it all back.",
        )


def check_method(method: Callable[..., Any], benchmarks: Sequence[Benchmark] | None = None) -> None:
    """Check that a method trains, repeats under one seed, records its settings, and resumes exactly.

    :param method: makes the plugin with no arguments, as its class or a `functools.partial` does. A strategy's
        class works too.
    :param benchmarks: to train on, each with three tasks or more. The default is recognition and segmentation with
        small heads, on the simulated demo.
    """
    with checking():
        if benchmarks is None:
            benchmarks = [
                ContinualRecognition(tasks=[1, 2, 3], views="ego", hidden=16, relation=8),
                ContinualSegmentation(tasks=[1, 2, 3], views="ego", stages=2, layers=2, channels=8),
            ]
        for benchmark in benchmarks:
            with tempfile.TemporaryDirectory() as folder:
                _check_on(method, benchmark, Path(folder))
