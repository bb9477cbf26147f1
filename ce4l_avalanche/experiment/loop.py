"""The loop of a run: train on each stage, score, and keep a checkpoint."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from avalanche.training import JointTraining
from avalanche.training.plugins import EarlyStoppingPlugin, LRSchedulerPlugin

from ..benchmarks import Benchmark
from ..engine.randomness import aside
from ..engine.strategy import Strategy, evaluate_periodically
from ..engine.tasks import whole_task
from ..errors import InputError
from ..evaluation.stock_checks import require_stoppable

ANYTIME_POINTS = 100
"""An online stream is scored about this often at most, and where each task ends."""


def evaluate(strategy: Strategy, benchmark: Benchmark, excluded: bool) -> None:
    """Loaders draw random numbers even in order; forking keeps evaluation from changing the training."""
    with aside():
        for name in benchmark.stream_tasks:
            if excluded or benchmark.stream_keys[name].kind != "excluded":
                strategy.eval(benchmark.streams[name])


def new_experiences(benchmark: Benchmark) -> list[Any]:
    finished = benchmark.earlier.tasks if benchmark.earlier else ()
    return [experience for experience in benchmark.train_stream if experience.task_name not in finished]


def stages(
    strategy: Strategy, experiences: Sequence[Any], done: int, tests: Sequence[int] | None = None
) -> list[list[Any]]:
    """What each call to `train` gets, once `done` experiences are over. Scoring follows each.

    :param tests: the samples seen at each test, where the stream says when to score.
    """
    if isinstance(strategy, JointTraining):
        return [] if done else [list(experiences)]
    most = math.ceil(len(experiences) / ANYTIME_POINTS)
    seen = sum(len(experience.dataset) for experience in experiences[:done])
    groups: list[list[Any]] = []
    for experience in experiences[done:]:
        is_due = not groups or (len(groups[-1]) == most if tests is None else seen in tests)
        if is_due or whole_task(groups[-1][-1]) is not whole_task(experience):
            groups.append([])
        groups[-1].append(experience)
        seen += len(experience.dataset)
    return groups


def watch_validation(strategy: Strategy, benchmark: Benchmark) -> str | None:
    """The stream that a stock plugin needs scored within each task, if any. It turns that scoring on."""
    wanted = {}
    for plugin in strategy.plugins:
        if isinstance(plugin, EarlyStoppingPlugin):
            wanted[plugin.val_stream_name.removesuffix("_stream")] = plugin.peval_mode
            require_stoppable(plugin, strategy, benchmark, list(wanted))
        elif isinstance(plugin, LRSchedulerPlugin) and plugin.metric == "val_loss":
            wanted.setdefault("val", plugin.step_granularity)
    if not wanted:
        return None
    known = [name for name, key in benchmark.stream_keys.items() if key.split == "val" and not key.kind]
    (stream, mode), *others = wanted.items()
    if stream not in known or others:
        choice = f"one of {', '.join(known)}" if known else "val, and make that split with Run.holdout = 0.2"
        raise InputError(f"A plugin steers training by {' and '.join(wanted)}. A run allows only val: use {choice}.")
    evaluate_periodically(strategy, mode)
    benchmark.stream_tasks.setdefault(stream, list(benchmark.rows[stream]))  # Or only the current task would be.
    return stream


def scoring_is_due(strategy: Strategy, every: int) -> bool:
    return len(strategy.evaluator.scores.record.stages) % every == 0


def train_and_score(
    strategy: Strategy,
    benchmark: Benchmark,
    todo: list[list[Any]],
    watched: str | None,
    workers: int,
    every: int = 1,
    check: Callable[[], None] = lambda: None,
) -> None:
    """All tasks are scored after `every` so many, and at the end. `check` is called after each stage.

    The `watched` stream is scored within each stage too, on the tasks of that stage.
    """
    shared = "val" in benchmark.shared_splits
    for stage in todo:
        tasks = {experience.task_name for experience in stage}
        validation = [[t for t in benchmark.streams[watched] if shared or t.task_name in tasks]] if watched else None
        strategy.train(stage, validation, num_workers=workers)
        check()
        if stage is todo[-1] or scoring_is_due(strategy, every):
            evaluate(strategy, benchmark, excluded=stage is todo[-1])
