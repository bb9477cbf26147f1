"""What the contract checks share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from ..benchmarks import Benchmark
from ..engine.randomness import aside
from ..engine.strategy import Strategy
from ..errors import InputError
from ..evaluation import ce4l_evaluator


def require(condition: object, message: str) -> None:
    if not condition:
        raise AssertionError(message)


@contextmanager
def checking() -> Iterator[None]:
    """The library's own refusals become failures of the check, and torch's random state is left as it was."""
    try:
        with aside(seed=0):
            yield
    except InputError as error:
        raise AssertionError(str(error)) from error


def same_weights(first: nn.Module, second: nn.Module) -> bool:
    ours, theirs = first.state_dict(), second.state_dict()
    return ours.keys() == theirs.keys() and all(torch.equal(ours[name], theirs[name]) for name in ours)


def short_strategy(kind: Callable[..., Strategy], benchmark: Benchmark, **options: Any) -> Strategy:
    """On a new model, with two epochs a task."""
    model = benchmark.make_model()
    return kind(
        model=model,
        optimizer=benchmark.make_optimizer(model),
        criterion=benchmark.criterion,
        train_mb_size=benchmark.batch_size,
        train_epochs=2,
        eval_mb_size=benchmark.eval_batch_size,
        evaluator=ce4l_evaluator(benchmark),
        **options,
    )
