"""`benchmark.criterion`: the way in which a scenario's protocol reaches any Avalanche strategy."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from avalanche.training.plugins import LRSchedulerPlugin
from torch import Tensor
from torch.optim import Optimizer

from ..models.base import AdaptedModel
from ..models.segmenter import Segmenter
from ..parts import chosen_arguments
from .arithmetic import clip_gradients
from .epoch import end_routing, prefetched, route_batches
from .loading import Samples, drop_short_batch, load_whole_batches, use_own_collate
from .recipe import Recipe, TaskSchedule, make_optimizer
from .stock import Repairs, require_usable_parts, require_usable_stream, warn_of_wrong_metrics
from .strategy import Strategy, batches, caveats_of, experiences_in_training
from .tasks import ends_task, starts_task, trains_on_a_piece, whole_task

_MARK = "from_recipe"
"""In the parameter groups of an optimiser that we made, where it survives copying and saving."""
_FUSABLE = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)


@dataclass
class Acceleration:
    """Opt-in speed-ups for a GPU. Set them on `benchmark.criterion.acceleration`.

    :param resident: keep the features on the GPU when they fit.
    :param fused: fused optimiser steps. On the CPU they are always on.
    :param bf16: run the model under bfloat16 autocast.
    :param compile: `torch.compile` the head.
    """

    resident: bool = False
    fused: bool = False
    bf16: bool = False
    compile: bool = False


class _Watch:
    """A hook on our optimiser's step. It warns once if the optimiser is used without the criterion's plugin."""

    def __init__(self, lost: list[str]) -> None:
        self.lost = lost

    def __call__(self, optimizer: Optimizer, *_: Any) -> None:
        if self.lost and optimizer.param_groups[0].get(_MARK) != "in use":
            warnings.warn(
                f"Training goes on without the scenario's {', '.join(self.lost)}. They come with benchmark.criterion: "
                "pass it as the strategy's criterion or, beside a loss of your own, as one of its plugins.",
                stacklevel=3,
            )
        self.lost = []


def _count_transitions(strategy: Strategy) -> None:
    """For the scenario's Viterbi decoding. Loaders draw random numbers, which must not change the training."""
    model = strategy.model
    if isinstance(model, Segmenter) and model.order is not None:
        with torch.random.fork_rng(devices=[]):
            for experience in experiences_in_training(strategy):
                for _, labels in batches(strategy, experience.dataset):
                    model.order.count(labels)


class Criterion(SupervisedPlugin):
    """Calls the scenario's loss. It is a plugin too, and Avalanche adds such a criterion to the strategy by itself.

    As a plugin it loads whole batches at once, and applies the recipe to an optimiser from `make_optimizer`.
    An optimiser of the user's own is left alone.
    """

    def __init__(self, loss: Callable[[Any, Any], Tensor], recipe: Recipe, samples: Samples, drop_last: bool) -> None:
        super().__init__()
        self.loss = loss
        self.recipe = recipe
        self.samples = samples
        self.drop_last = drop_last
        self.counts_transitions = False
        self.acceleration = Acceleration()
        self.reduction = "mean"
        """As in torch's losses, "none" gives a loss for each sample. MIR sets it."""
        self.told: list[str] = []
        """The methods' caveats that the user has seen already."""
        self._repairs = Repairs()
        self._ours = False
        self._first_step = 0
        self._scheduling = False
        self._schedule: TaskSchedule | None = None

    def __call__(self, output: Any, y: Any) -> Tensor:
        if self.reduction == "none":
            return torch.stack([self.loss(output[b : b + 1], y[b : b + 1]) for b in range(len(y))])
        return self.loss(output, y)

    def make_optimizer(self, parameters: Iterable[Any], lr: float) -> Optimizer:
        optimizer = make_optimizer(self.recipe, parameters, lr)
        for group in optimizer.param_groups:
            group[_MARK] = "new"
        rules = {
            "learning-rate schedule": self.recipe.schedule,
            "gradient clipping": self.recipe.clip,
            "optimiser restart for each task": self.recipe.restart,
            "dropping of a short last batch": self.drop_last,
            "counts for Viterbi decoding": self.counts_transitions,
        }
        optimizer.register_step_pre_hook(_Watch([name for name, rule in rules.items() if rule]))
        return optimizer

    def before_training(self, strategy: Strategy, **kwargs: Any) -> None:
        self.before_eval(strategy)
        warn_of_wrong_metrics(strategy, self.samples)
        self._repairs = Repairs(strategy.plugins)

    def before_train_dataset_adaptation(self, strategy: Strategy, **kwargs: Any) -> None:
        require_usable_stream(strategy, self.samples)
        benchmark = getattr(whole_task(strategy.experience), "benchmark", None)
        if getattr(benchmark, "criterion", None) is self and not strategy.clock.train_exp_counter:
            for caveat in caveats_of(strategy, benchmark):
                if caveat not in self.told:
                    warnings.warn(f"{caveat}.", stacklevel=2)

    def before_eval(self, strategy: Strategy, **kwargs: Any) -> None:
        require_usable_parts(strategy, self.samples)
        self._accelerate(strategy)

    def before_training_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        if starts_task(strategy):
            self._start_task(strategy)
        use_own_collate(strategy.dataloader)
        if self.drop_last:
            drop_short_batch(strategy.dataloader)
        self.before_eval_exp(strategy)
        self._repairs.before_training_exp()
        _count_transitions(strategy)

    def _start_task(self, strategy: Strategy) -> None:
        self._end_schedule()  # The last task may have ended in an exception.
        self._first_step = strategy.clock.train_iterations
        optimizer = strategy.optimizer
        self._ours = optimizer is not None and _MARK in optimizer.param_groups[0]
        self._scheduling = self._ours and self.recipe.schedule is not None
        if self._ours:
            optimizer.param_groups[0][_MARK] = "in use"
            if self.recipe.restart:
                optimizer.state.clear()
            self._fuse(optimizer, strategy.device)
        if self._scheduling and any(isinstance(plugin, LRSchedulerPlugin) for plugin in strategy.plugins):
            self._give_way("Your LRSchedulerPlugin")

    def before_training_epoch(self, strategy: Strategy, **kwargs: Any) -> None:
        if strategy.device.type == "cuda":
            route_batches(strategy, lambda loader: prefetched(loader, strategy.device))

    def before_eval_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        load_whole_batches(strategy.dataloader, self.samples)

    def before_update(self, strategy: Strategy, **kwargs: Any) -> None:
        self._repairs.before_update()
        if self._ours and self.recipe.clip is not None:
            parameters = [parameter for group in strategy.optimizer.param_groups for parameter in group["params"]]
            clip_gradients(parameters, float(self.recipe.clip))
        if self._scheduling:
            self._follow_schedule(strategy)

    def after_training_epoch(self, strategy: Strategy, **kwargs: Any) -> None:
        """The next epoch's rate is set now, so that the plugins see it as that epoch begins."""
        end_routing(strategy)
        done = strategy.clock.train_exp_epochs + 1  # The clock's own hook comes last.
        schedule = None if trains_on_a_piece(strategy) else self._schedule
        if self._scheduling and schedule and done < strategy.train_epochs and schedule.rates() == schedule.rates_set:
            schedule.advance(done, strategy.clock.train_exp_iterations)

    def after_training_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        self._repairs.after_training_exp(strategy)
        if ends_task(strategy):
            self._end_schedule()

    def _accelerate(self, strategy: Strategy) -> None:
        model = strategy.model
        self.samples.fixed_shapes = strategy.device.type != "cpu"
        if isinstance(model, AdaptedModel):
            model.bf16 = self.acceleration.bf16
            if self.acceleration.compile and model.head._compiled_call_impl is None:
                model.head.compile(dynamic=True)
        if self.acceleration.resident and strategy.device.type == "cuda" and self.samples.device.type == "cpu":
            self.samples.move(strategy.device)

    def _fuse(self, optimizer: Optimizer, device: torch.device) -> None:
        if type(optimizer) not in _FUSABLE or {"fused", "foreach"} & set(chosen_arguments(self.recipe.optimizer)):
            return
        fused = device.type == "cpu" or self.acceleration.fused
        for group in optimizer.param_groups:
            group["fused"] = True if fused else None
        if fused:  # A restored step count is on the CPU, and a fused step wants it beside the parameter.
            for parameter, state in optimizer.state.items():
                if "step" in state:
                    state["step"] = state["step"].to(parameter.device)

    def _follow_schedule(self, strategy: Strategy) -> None:
        clock = strategy.clock
        epochs, done = strategy.train_epochs, (clock.train_exp_epochs, clock.train_exp_iterations)
        steps = len(strategy.dataloader)
        if trains_on_a_piece(strategy):  # The pieces of a task count as its one epoch.
            steps *= epochs * strategy.experience.sub_stream_length
            epochs, done = 1, (0, clock.train_iterations - self._first_step)
        if self._schedule is None:  # Only at the first step is the loader sure to be the one that will be used.
            self._schedule = TaskSchedule(self.recipe, strategy.optimizer, epochs, steps)
        if self._schedule.rates() != self._schedule.rates_set:
            self._give_way("Another plugin")
        else:
            self._schedule.advance(*done)

    def _give_way(self, to: str) -> None:
        self._scheduling = False
        warnings.warn(
            f"{to} sets the learning rate, so the scenario's own schedule is off. "
            "To say that you mean it, make the benchmark with recipe=Recipe(schedule=None).",
            stacklevel=2,
        )

    def _end_schedule(self) -> None:
        if self._schedule is not None:
            self._schedule.close()
            self._schedule = None
