"""Online elastic weight consolidation (Kirkpatrick et al., 2017) under the CE4L protocol."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from avalanche.training import plugins
from avalanche.training.utils import ParamData, copy_params_dict
from torch import nn

from ..engine.arithmetic import spring_energy
from ..engine.layers import guard_layers
from ..engine.strategy import Strategy, loss_of, model_of
from ..engine.tasks import current_task, ends_task
from ..errors import require_range
from .base import Method, MethodStrategy

_TABLES = ("saved_params", "importances")


class EWCPlugin(plugins.EWCPlugin, Method):
    """Adds (weight / 2) * sum F (theta - theta*)^2, with F from at most `batches` random batches of each task.

    F is the squared gradient of the batch-mean loss, so one weight is stronger at smaller batch sizes.

    :param weight: of the penalty.
    :param decay: the factor on the earlier tasks' F when a task's is added.
    :param batches: how many give a task's F.
    """

    def __init__(self, weight: float = 0.01, decay: float = 1.0, batches: int = 50) -> None:
        require_range(0, weight=weight, decay=decay)
        require_range(1, batches=batches)
        super().__init__(ewc_lambda=weight / 2, mode="online", decay_factor=decay)
        self.weight = weight
        self.decay = decay
        self.batches = batches
        self._stiffness_of: Any = None
        """The weight and the shapes for which weight x F has been worked out."""

    def _tasks_done(self) -> int:
        """Avalanche's plugin asks the clock, which counts each piece of an online stream as a task."""
        return max(self.saved_params, default=-1) + 1

    def before_backward(self, strategy: Strategy, **kwargs: Any) -> None:
        if not self.saved_params:
            return
        anchors, importances = (getattr(self, table)[self._tasks_done() - 1] for table in _TABLES)
        held = {name: parameter for name, parameter in model_of(strategy).named_parameters() if name in anchors}
        shapes = {name: parameter.shape for name, parameter in held.items()}
        if self._stiffness_of != (self.ewc_lambda, shapes):
            self._stiffness_of = self.ewc_lambda, shapes
            self._stiffness = [2 * self.ewc_lambda * importances[name].expand(shapes[name]) for name in held]
        at_rest = [anchors[name].expand(shapes[name]) for name in held]
        strategy.loss += spring_energy(list(held.values()), at_rest, self._stiffness)

    def after_training_exp(self, strategy: Strategy, num_workers: int = 0, **kwargs: Any) -> None:
        dataset = current_task(strategy, self).dataset
        if not ends_task(strategy):
            return
        number = self._tasks_done()
        loss = partial(loss_of, strategy)
        importances = self.compute_importances(
            model_of(strategy), loss, strategy.optimizer, dataset, strategy.device, strategy.train_mb_size, num_workers
        )
        self.update_importances(importances, number)
        self._stiffness_of = None
        self.saved_params.clear()
        self.saved_params[number] = copy_params_dict(model_of(strategy))

    def compute_importances(
        self,
        model: Any,
        criterion: Any,
        optimizer: Any,
        dataset: Any,
        device: Any,
        batch_size: int,
        num_workers: int = 0,
    ) -> dict[str, ParamData]:
        some = dataset.subset(torch.randperm(len(dataset))[: self.batches * batch_size].tolist())
        with guard_layers(model):
            importances = super().compute_importances(
                model, criterion, optimizer, some, device, batch_size, num_workers
            )
        optimizer.zero_grad()
        return importances

    def bytes_needed(self, model: nn.Module, benchmark: Any) -> int:
        return len(_TABLES) * sum(parameter.nbytes for parameter in model.parameters())

    def state_dict(self) -> dict[str, Any]:
        return {
            table: [[task, {k: v.data for k, v in values.items()}] for task, values in getattr(self, table).items()]
            for table in _TABLES
        }

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        self._stiffness_of = None
        names = [name for name, _ in model_of(strategy).named_parameters()]
        for table in _TABLES:
            for task, values in state[table]:
                getattr(self, table)[task] = {
                    k: ParamData(k, values[k].shape, init_tensor=values[k].to(strategy.device), device=strategy.device)
                    for k in names
                    if k in values
                }


class EWC(MethodStrategy, of=EWCPlugin):
    """`Naive` with `EWCPlugin`. It takes the plugin's arguments by name, and as `naive` those of `Naive`."""
