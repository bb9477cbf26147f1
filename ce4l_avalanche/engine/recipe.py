"""How a model is optimised."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import torch
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR

from ..errors import InputError, require_choice, require_range
from ..parts import chosen_arguments, class_of, name_of, still_open

Auto = Literal["auto"]


class Annealing(LRScheduler):
    """The schedule of anticipation and planning: lr / (1 + 10 p)^0.75, where p = (1 + epochs done) / epochs.

    It is stepped after every batch, and the epochs done count in fractions.

    :param optimizer: whose rates it sets.
    :param epochs: of a task. A `Recipe` fills this in.
    :param steps_per_epoch: a `Recipe` fills this in too.
    """

    def __init__(self, optimizer: Optimizer, epochs: int, steps_per_epoch: int) -> None:
        self.epochs = epochs
        self.steps_per_epoch = steps_per_epoch
        super().__init__(optimizer)

    def get_lr(self) -> list[Any]:
        """The rate of each parameter group at the current step."""
        epoch, step = divmod(self.last_epoch, self.steps_per_epoch)
        position = epoch + 1 + step / self.steps_per_epoch
        return [base / (1 + 10 * position / self.epochs) ** 0.75 for base in self.base_lrs]


@dataclass(frozen=True)
class Recipe:
    """The optimiser, the schedule, clipping and the restart. Whatever is left at "auto" stays the scenario's.

    The scenarios' own are Adam with no schedule or clipping, which restarts only in segmentation and recognition.
    Association has AdamW with weight decay 0.01, on matrices only. Anticipation and planning have SGD with Nesterov
    momentum 0.9 and weight decay 1e-4, `Annealing`, and clipping at 20.

    - To bind a setting of the default optimiser, name it first: `Recipe.optimizer = @Adam`.
    - `schedule` may be a function of yours that takes the optimiser. That is the way to a warm-up with `SequentialLR`.

    - The adapters of VISTA, L2P+ and S-Prompt+ have an Adam of their own, with no schedule or clipping.
    - `LBFGS` and `ReduceLROnPlateau` are refused, since their `step` needs an argument.

    :param optimizer: makes an optimiser of the parameters, such as `torch.optim.AdamW` or a `functools.partial` of
        it. It gets the scenario's `lr`, unless it comes with its own.
    :param schedule: makes a learning-rate scheduler of the optimiser, anew for each task. None keeps the rate
        constant. Its `T_max`, `epochs` and `steps_per_epoch` are the task's, unless it comes with its own.
    :param clip: the largest norm of the gradient, over all parameters. None does not clip.
    :param restart: whether the optimiser's state is cleared before each task.
    :param every: when the schedule steps: after each "epoch" or each "step". "auto" means each step for
        `OneCycleLR`, `CyclicLR` and `Annealing`, and each epoch for all others.
    """

    optimizer: Callable[..., Optimizer] | Auto = "auto"
    schedule: Callable[..., LRScheduler] | Auto | None = "auto"
    clip: float | Auto | None = "auto"
    restart: bool | Auto = "auto"
    every: Literal["auto", "epoch", "step"] = "auto"

    def __post_init__(self) -> None:
        require_choice("Recipe.every", self.every, ("auto", "epoch", "step"))
        if self.clip != "auto":
            require_range(1e-12, clip=self.clip)
        if not (self.optimizer == "auto" or callable(self.optimizer)):
            raise InputError(f"Recipe.optimizer is {self.optimizer!r}. Give a class, such as torch.optim.AdamW.")
        if not (self.schedule in ("auto", None) or callable(self.schedule)):
            raise InputError(f"Recipe.schedule is {self.schedule!r}. Give a scheduler's class, or None.")

    def over(self, other: "Recipe") -> "Recipe":
        """This recipe, with whatever it leaves at "auto" taken from `other`."""
        chosen = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(other, **{name: value for name, value in chosen.items() if value != "auto"})


PLAIN = Recipe(torch.optim.Adam, schedule=None, clip=None, restart=False)
"""What remains "auto" in a scenario's own recipe."""


def make_optimizer(recipe: Recipe, parameters: Iterable[Any], lr: float) -> Optimizer:
    assert recipe.optimizer != "auto"
    rate = {"lr": lr} if still_open(recipe.optimizer, "lr") else {}
    try:
        optimizer = recipe.optimizer(parameters, **rate)
    except (TypeError, ValueError) as error:
        raise InputError(f"Recipe.optimizer: {name_of(recipe.optimizer)} cannot be made: {error}") from error
    if not isinstance(optimizer, Optimizer):
        raise InputError(f"Recipe.optimizer gives a {type(optimizer).__name__}. It must give a torch optimiser.")
    return optimizer


class TaskSchedule:
    """A recipe's schedule over one task. Its state follows from the clock, so a resumed run needs none."""

    def __init__(self, recipe: Recipe, optimizer: Optimizer, epochs: int, steps_per_epoch: int) -> None:
        assert callable(recipe.schedule)
        self.optimizer = optimizer
        self.base_rates = self.rates()
        self.by_step = recipe.every == "step"
        if recipe.every == "auto":
            self.by_step = class_of(recipe.schedule) in (OneCycleLR, CyclicLR, Annealing)
        lengths = {"epochs": epochs, "steps_per_epoch": steps_per_epoch if self.by_step else 1}
        lengths["T_max"] = epochs * lengths["steps_per_epoch"]
        lengths = {name: value for name, value in lengths.items() if still_open(recipe.schedule, name)}
        self.scheduler = recipe.schedule(optimizer, **lengths)
        self.position = 0
        self.rates_set = self.rates()

    def rates(self) -> list[float]:
        return [group["lr"] for group in self.optimizer.param_groups]

    def advance(self, epochs_done: int, steps_done: int) -> None:
        """Step the scheduler until it has caught up with training."""
        target = steps_done if self.by_step else epochs_done
        if self.position == 0 and target:
            with warnings.catch_warnings():  # After a resume, it steps before this process's optimiser has.
                warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step")
                self.scheduler.step()
            self.position = 1
        while self.position < target:
            self.scheduler.step()
            self.position += 1
        self.rates_set = self.rates()

    def close(self) -> None:
        """Put the rates back, for the next task to start from."""
        for group, rate in zip(self.optimizer.param_groups, self.base_rates, strict=False):
            group["lr"] = rate
            group.pop("initial_lr", None)


def try_recipe(recipe: Recipe, lr: float) -> None:
    """Take one step on a stand-in parameter, so that a recipe that cannot work fails before training."""
    parameter = torch.nn.Parameter(torch.ones(2, 2))
    parameter.grad = torch.ones(2, 2)
    optimizer = make_optimizer(recipe, [parameter], lr)
    part, name = recipe.optimizer, "optimizer"
    try:
        optimizer.state.clear()  # As between tasks. Adagrad cannot take that in older releases of torch.
        optimizer.step()
        if recipe.schedule is not None:
            part, name = recipe.schedule, "schedule"  # type: ignore[assignment]
            TaskSchedule(recipe, optimizer, epochs=10, steps_per_epoch=10).advance(1, 1)
    except (TypeError, ValueError, RuntimeError, AttributeError, KeyError) as error:
        raise InputError(
            f"Recipe.{name}: {name_of(part)} cannot be used ({error}). "
            "Give it every argument that it needs; its step() must need none."
        ) from error


def own_rate(recipe: Recipe) -> str | None:
    """Names any learning rate that the schedule or the optimiser comes with."""
    for owner, part, name in (("schedule", recipe.schedule, "max_lr"), ("optimiser", recipe.optimizer, "lr")):
        if name in chosen_arguments(part):
            return f"the {owner}'s own {name}, {chosen_arguments(part)[name]}"
    return None
