"""Questions to an Avalanche strategy that its public names do not answer."""

from collections.abc import Iterator
from typing import Any, TypeAlias

from avalanche.evaluation import PluginMetric
from avalanche.training import JointTraining
from avalanche.training.plugins import EvaluationPlugin
from avalanche.training.templates import SupervisedTemplate
from avalanche.training.templates.base_sgd import PeriodicEval
from torch import Tensor

from ..models.wrapping import unwrap
from .epoch import BetweenSteps
from .loading import read_in_order

Strategy: TypeAlias = SupervisedTemplate


def model_of(strategy: Strategy) -> Any:
    """Its model, without any wrapper. A method reaches the model through this alone."""
    return unwrap(strategy.model)


def spans_several_gpus(strategy: Strategy) -> bool:
    """Whether a wrapper splits each batch among copies of the model."""
    return len(getattr(strategy.model, "device_ids", None) or ()) > 1


def experiences_in_training(strategy: Strategy) -> list[Any]:
    """Joint training takes the whole stream at once, but calls only its first experience the current one."""
    return list(strategy._experiences) if isinstance(strategy, JointTraining) else [strategy.experience]


def periodic_streams(strategy: Strategy) -> list[str]:
    """The names of the streams that the present call to `train` scores in the middle of a task."""
    every = max(plugin.eval_every for plugin in strategy.plugins if isinstance(plugin, PeriodicEval))
    return [group[0].origin_stream.name for group in strategy._eval_streams] if every > 0 else []


def evaluate_periodically(strategy: Strategy, mode: str) -> None:
    """As if it had been made with eval_every=1 and this `peval_mode`, which not every strategy takes."""
    strategy.eval_every = 1
    strategy.plugins[:] = [PeriodicEval(1, mode) if isinstance(p, PeriodicEval) else p for p in strategy.plugins]


def loss_of(strategy: Strategy, output: Any, y: Any) -> Tensor:
    """The strategy's criterion on a batch other than its current one."""
    return strategy._criterion(output, y)


def added_plugins(strategy: Strategy) -> list[Any]:
    """Its plugins, without the three that Avalanche gives every strategy, and a checkpoint's helper."""
    stock = (strategy.evaluator, strategy.clock)
    helpers = (PeriodicEval, BetweenSteps)
    return [plugin for plugin in strategy.plugins if plugin not in stock and not isinstance(plugin, helpers)]


def caveats_of(strategy: Strategy, benchmark: Any) -> list[str]:
    """Those of all its plugins that have any. See `Method.caveats`."""
    methods = [plugin for plugin in strategy.plugins if callable(getattr(plugin, "caveats", None))]
    return [caveat for method in methods for caveat in method.caveats(benchmark)]


def takes_steps(strategy: Strategy) -> bool:
    """False if one of its plugins stops all gradient steps. See `Method.takes_steps`."""
    return all(getattr(plugin, "takes_steps", True) for plugin in strategy.plugins)


def keep_optimizer_state(strategy: Strategy) -> None:
    """Avalanche clears the optimiser's state before the first task that it sees, which would undo a restore."""
    strategy.optimized_param_id = {}


def batches(strategy: Strategy, dataset: Any, num_workers: int = 0) -> Iterator[tuple[Any, Any]]:
    """One pass over a data set in order, as batches (x, y) of the training size on the strategy's device."""
    for x, y, *_ in read_in_order(dataset, strategy.train_mb_size, num_workers):
        yield x.to(strategy.device), y.to(strategy.device)


class SparingEvaluationPlugin(EvaluationPlugin):
    """Skips the callbacks that nothing listens to: Avalanche copies the experience for each, ten times a step."""

    def _update_metrics_and_loggers(self, strategy: Strategy, callback: str) -> None:
        idle = getattr(PluginMetric, callback, None)
        heard = any(getattr(type(metric), callback, idle) is not idle for metric in self.metrics)
        if heard or self._metric_values or any(hasattr(logger, callback) for logger in self.loggers):
            super()._update_metrics_and_loggers(strategy, callback)
