"""Whether training has taught the model anything."""

import itertools

import torch
from avalanche.training import JointTraining
from torch import Tensor

from ..benchmarks import Benchmark
from ..engine.randomness import aside
from ..engine.strategy import Strategy, batches, model_of, takes_steps
from ..engine.tasks import whole_tasks
from ..models.base import AdaptedModel, evaluating

BATCHES = 16
LEAST_GAIN = 0.05
"""The share of a constant answer's loss that the model must save."""
NOTHING_TO_LEARN = 0.05
"""A constant answer has so small a loss where nearly all targets are the same."""
AT_A_CONSTANT_GUESS = (
    "training ended at about the loss of a constant guess, so the model has learned little from its last task. "
    "Try more epochs, another learning rate or another head"
)


def _losses(strategy: Strategy, benchmark: Benchmark) -> tuple[float, float] | None:
    """On some samples of the last task: the model's loss, and that of giving its mean output every time."""
    datasets = [task.dataset for task in whole_tasks(benchmark.train_stream).values()]
    dataset = sum(datasets[1:], datasets[0]) if isinstance(strategy, JointTraining) else datasets[-1]
    shuffled = dataset.subset(torch.randperm(len(dataset)).tolist())
    model = model_of(strategy)
    pairs = []
    for x, y in itertools.islice(batches(strategy, shuffled), BATCHES):
        output = model(x)
        if not (isinstance(output, Tensor) and output.is_floating_point()):
            return None
        pairs.append((model.undecoded(output) if isinstance(model, AdaptedModel) else output, y))
    if (
        all(isinstance(y, Tensor) and y.ndim == 1 for _, y in pairs)
        and len(torch.cat([y for _, y in pairs]).unique()) < 2
    ):
        return None  # With one class, a constant is the right answer.
    rows = [output.flatten(0, -2) if output.ndim > 1 else output for output, _ in pairs]
    if len({found.shape[1:] for found in rows}) > 1:
        return None
    mean = torch.cat(rows).mean(0)
    own = sum(float(benchmark.loss(output, y)) for output, y in pairs)
    constant = sum(float(benchmark.loss(mean.expand_as(output).contiguous(), y)) for output, y in pairs)
    return own / len(pairs), constant / len(pairs)


def learning_caveats(strategy: Strategy, benchmark: Benchmark) -> list[str]:
    """It can tell only for a model whose output is one tensor."""
    if not takes_steps(strategy) or not benchmark.scores_training_samples:
        return []
    with aside(seed=0), evaluating(model_of(strategy)):
        losses = _losses(strategy, benchmark)
    if losses is None:
        return []
    own, constant = losses
    return [AT_A_CONSTANT_GUESS] if constant > NOTHING_TO_LEARN and own > (1 - LEAST_GAIN) * constant else []
