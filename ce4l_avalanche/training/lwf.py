"""Learning without forgetting (Li and Hoiem, 2017) under the CE4L protocol."""

from collections.abc import Sequence
from typing import Any

import torch
from avalanche.training import plugins
from torch import nn

from ..engine.strategy import Strategy, model_of
from ..engine.tasks import current_task, ends_task
from ..errors import require_range
from ..models.base import distilled
from .base import Method, MethodStrategy
from .distillation import make_teacher, squared_error
from .state import count_bytes


class LwFPlugin(plugins.LwFPlugin, Method):
    """Adds `weight` x the squared error to the previous task's model. Avalanche's uses a softmax over classes.

    :param weight: of the squared error.
    """

    def __init__(self, weight: float = 0.5) -> None:
        require_range(0, weight=weight)
        super().__init__(alpha=weight)
        self.weight = weight
        self.teacher: nn.Module | None = None

    def before_backward(self, strategy: Strategy, **kwargs: Any) -> None:
        if self.teacher is not None:
            with torch.no_grad():
                targets = distilled(self.teacher, self.teacher(strategy.mb_x))
            strategy.loss += self.weight * squared_error(distilled(model_of(strategy), strategy.mb_output), targets)

    def after_training_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        current_task(strategy, self)
        if ends_task(strategy):
            self.teacher = make_teacher(model_of(strategy))

    def bytes_needed(self, model: nn.Module, benchmark: Any) -> int:
        return count_bytes(model.state_dict())

    def state_dict(self) -> dict[str, Any]:
        return {} if self.teacher is None else {"teacher": self.teacher.state_dict()}

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        if "teacher" in state:
            self.teacher = make_teacher(model_of(strategy), state["teacher"])


class LwF(MethodStrategy, of=LwFPlugin):
    """`Naive` with `LwFPlugin`. It takes the plugin's arguments by name, and as `naive` those of `Naive`."""
