"""`benchmark.criterion`: the way in which a scenario's protocol reaches any Avalanche strategy."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from operator import itemgetter
from typing import Any

import torch
from avalanche.core import SupervisedPlugin
from torch import Tensor

from ..models.base import map_tensors
from .acceleration import Acceleration, accelerate
from .epoch import end_routing, prefetched, route_batches
from .layers import guard_layers
from .loading import Samples, drop_short_batch, load_whole_batches, use_own_collate
from .optimisation import Optimisation
from .processes import Averaging
from .randomness import aside
from .recipe import Recipe
from .stock import Repairs, require_usable_parts, require_usable_stream, warn_of_wrong_metrics
from .strategy import Strategy, batches, caveats_of, experiences_in_training, model_of
from .tasks import ends_task, starts_task, whole_task


def _show_labels(strategy: Strategy) -> None:
    """To a model that counts them. Loaders draw random numbers, which must not change the training."""
    model = model_of(strategy)
    if getattr(model, "counts_labels", False):
        with aside():
            for experience in experiences_in_training(strategy):
                for _, labels in batches(strategy, experience.dataset):
                    model.count_labels(labels)


class Criterion(SupervisedPlugin):
    """Calls the scenario's loss. It is a plugin too, and Avalanche adds such a criterion to the strategy by itself.

    As a plugin it only says when: the loading, the optimisation, the speed-ups and the repairs are parts of their own.
    """

    def __init__(self, loss: Callable[[Any, Any], Tensor], recipe: Recipe, samples: Samples, drop_last: bool) -> None:
        super().__init__()
        self.loss = loss
        self.recipe = recipe
        self.samples = samples
        self.drop_last = drop_last
        self.optimisation = Optimisation(recipe)
        self.acceleration = Acceleration()
        self.reduction = "mean"
        """As in torch's losses, "none" gives a loss for each sample. MIR sets it."""
        self.told: list[str] = []
        """The methods' caveats that the user has seen already."""
        self._repairs = Repairs()
        self._guards = ExitStack()
        self._averaging = Averaging()

    def __call__(self, output: Any, y: Any) -> Tensor:
        if self.reduction != "none":
            return self.loss(output, y)
        singles = (map_tensors(itemgetter(slice(b, b + 1)), (output, y)) for b in range(len(y)))
        return torch.stack([self.loss(*single) for single in singles])

    def before_training(self, strategy: Strategy, **kwargs: Any) -> None:
        self.before_eval(strategy)
        warn_of_wrong_metrics(strategy, self.samples)
        self._repairs = Repairs(strategy.plugins)
        self._guards.enter_context(guard_layers(strategy.model))

    def before_train_dataset_adaptation(self, strategy: Strategy, **kwargs: Any) -> None:
        require_usable_stream(strategy, self.samples)
        benchmark = getattr(whole_task(strategy.experience), "benchmark", None)
        if getattr(benchmark, "criterion", None) is self and not strategy.clock.train_exp_counter:
            for caveat in caveats_of(strategy, benchmark):
                if caveat not in self.told:
                    warnings.warn(f"{caveat}.", stacklevel=2)

    def before_eval(self, strategy: Strategy, **kwargs: Any) -> None:
        require_usable_parts(strategy, self.samples)
        strategy.model.to(strategy.device)  # JointTraining does so only once it has been given experiences.
        accelerate(strategy, self.samples, self.acceleration)

    def before_training_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        if starts_task(strategy):
            self.optimisation.start_task(strategy, self.acceleration.fused)
        use_own_collate(strategy.dataloader)
        if self.drop_last:
            drop_short_batch(strategy.dataloader)
        self.before_eval_exp(strategy)
        self._repairs.before_training_exp()
        _show_labels(strategy)

    def before_training_epoch(self, strategy: Strategy, **kwargs: Any) -> None:
        if strategy.device.type == "cuda":
            route_batches(strategy, lambda loader: prefetched(loader, strategy.device))

    def before_eval_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        load_whole_batches(strategy.dataloader, self.samples)

    def before_forward(self, strategy: Strategy, **kwargs: Any) -> None:
        self._averaging.start_step(strategy)
        if (x := self.samples.augmented(strategy.mb_x)) is not strategy.mb_x:
            strategy.mbatch = [x, *strategy.mbatch[1:]]

    def before_backward(self, strategy: Strategy, **kwargs: Any) -> None:
        self._averaging.before_backward(strategy)

    def after_backward(self, strategy: Strategy, **kwargs: Any) -> None:
        self._averaging.after_backward()

    def before_update(self, strategy: Strategy, **kwargs: Any) -> None:
        self._repairs.before_update()
        self.optimisation.before_update(strategy)

    def after_training_epoch(self, strategy: Strategy, **kwargs: Any) -> None:
        end_routing(strategy)
        self.optimisation.end_epoch(strategy)

    def after_training_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        self._repairs.after_training_exp(strategy)
        if ends_task(strategy):
            self.optimisation.end_task()

    def after_training(self, strategy: Strategy, **kwargs: Any) -> None:
        self._guards.close()
