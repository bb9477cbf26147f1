"""Applying a recipe to a strategy's optimiser, task by task."""

import warnings
from collections.abc import Iterable
from typing import Any

import torch
from avalanche.training.plugins import LRSchedulerPlugin
from torch.optim import Optimizer

from ..parts import chosen_arguments
from .arithmetic import clip_gradients
from .recipe import Recipe, TaskSchedule, make_optimizer
from .strategy import Strategy
from .tasks import trains_on_a_piece

_MARK = "from_recipe"
"""In the parameter groups of an optimiser that we made, where it survives copying and saving."""
_FUSABLE = (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)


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


class Optimisation:
    """It acts only on an optimiser that it made. One of the user's own is left alone."""

    def __init__(self, recipe: Recipe) -> None:
        self.recipe = recipe
        self._ours = False
        self._first_step = 0
        self._scheduling = False
        self._schedule: TaskSchedule | None = None

    def make_optimizer(self, parameters: Iterable[Any], lr: float, other_rules: dict[str, bool]) -> Optimizer:
        """`other_rules` says what else would be lost without the criterion."""
        optimizer = make_optimizer(self.recipe, parameters, lr)
        for group in optimizer.param_groups:
            group[_MARK] = "new"
        rules = {
            "learning-rate schedule": self.recipe.schedule,
            "gradient clipping": self.recipe.clip,
            "optimiser restart for each task": self.recipe.restart,
        }
        optimizer.register_step_pre_hook(_Watch([name for name, rule in (rules | other_rules).items() if rule]))
        return optimizer

    def start_task(self, strategy: Strategy, fused: bool) -> None:
        self.end_task()  # The last task may have ended in an exception.
        self._first_step = strategy.clock.train_iterations
        optimizer = strategy.optimizer
        self._ours = optimizer is not None and _MARK in optimizer.param_groups[0]
        self._scheduling = self._ours and self.recipe.schedule is not None
        if self._ours:
            optimizer.param_groups[0][_MARK] = "in use"
            if self.recipe.restart:
                optimizer.state.clear()
            self._fuse(optimizer, fused or strategy.device.type == "cpu")
        if self._scheduling and any(isinstance(plugin, LRSchedulerPlugin) for plugin in strategy.plugins):
            self._give_way("Your LRSchedulerPlugin")

    def before_update(self, strategy: Strategy) -> None:
        if self._ours and self.recipe.clip is not None:
            parameters = [parameter for group in strategy.optimizer.param_groups for parameter in group["params"]]
            clip_gradients(parameters, float(self.recipe.clip))
        if self._scheduling:
            self._follow_schedule(strategy)

    def end_epoch(self, strategy: Strategy) -> None:
        """The next epoch's rate is set now, so that the plugins see it as that epoch begins."""
        done = strategy.clock.train_exp_epochs + 1  # The clock's own hook comes last.
        schedule = None if trains_on_a_piece(strategy) else self._schedule
        if self._scheduling and schedule and done < strategy.train_epochs and schedule.rates() == schedule.rates_set:
            schedule.advance(done, strategy.clock.train_exp_iterations)

    def _fuse(self, optimizer: Optimizer, fused: bool) -> None:
        if type(optimizer) not in _FUSABLE or {"fused", "foreach"} & set(chosen_arguments(self.recipe.optimizer)):
            return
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

    def end_task(self) -> None:
        if self._schedule is not None:
            self._schedule.close()
            self._schedule = None
