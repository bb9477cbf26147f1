"""The bases of every method."""

from collections.abc import Callable, Sequence
from typing import Any

from avalanche.core import SupervisedPlugin
from avalanche.training import Naive
from torch import Tensor, nn

from ..engine.strategy import Strategy
from ..errors import InputError
from ..models.base import AdaptedModel
from .state import count_numbers, tensors_in


class Method(SupervisedPlugin):
    """An Avalanche plugin whose runs can be resumed, and whose storage is counted.

    Keep each argument of `__init__` as an attribute of the same name: that is how a checkpoint notices a change.
    After a resume in mid-task, the hooks that start a task run again and the state is then loaded over them, so
    they must not add to the model twice.
    """

    def require_model(self, model: nn.Module) -> None:
        """Raise an `InputError` if the method cannot work on `model`. A run asks before it writes anything."""

    def caveats(self, benchmark: Any) -> list[str]:
        """Why its scores on one of our benchmarks may mislead. Each becomes a warning, and stays in the results."""
        return []

    def state_dict(self) -> dict[str, Any]:
        """All that the method has learned, as tensors and JSON values. The model's slot is saved with the model."""
        if holding := [name for name, value in vars(self).items() if tensors_in(value)]:
            raise InputError(
                f"{type(self).__name__} keeps tensors in {holding[0]}, which a resumed run would lose. "
                "Give it state_dict and load_state_dict."
            )
        return {}

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        """Take back what `state_dict` gave.

        :param state: its tensors are on the CPU, its tuples have become lists, and its keys text.
        :param strategy: whose model has already been restored.
        :param stream: the training stream.
        """

    def add_classes(self, model: nn.Module, widen: Callable[[Tensor, Tensor | float], Tensor]) -> None:
        """A continued run has brought new classes. Tensors that are stored under a parameter's name have grown already.

        :param model: the grown model.
        :param widen: (tensor [..., old outputs], the value or values [..., 1] to fill in) -> [..., new outputs].
        """

    def storage(self) -> int:
        """How many numbers the method keeps outside the model. By default, those in `state_dict`."""
        return count_numbers(self.state_dict())


class MethodStrategy(Naive):
    """Avalanche's `Naive` with one method.

    :param method: the plugin. It comes before any others, and is kept as `self.method`.
    :param plugins: further plugins.
    :param naive: the other arguments of `Naive`: model, optimizer, criterion, train_mb_size and so on.
    """

    def __init__(self, *, method: Method, plugins: Sequence[SupervisedPlugin] | None = None, **naive: Any) -> None:
        self.method = method
        super().__init__(plugins=[method, *(plugins or ())], **naive)


def adapted_model(strategy: Strategy, plugin: object) -> AdaptedModel:
    if not isinstance(strategy.model, AdaptedModel):
        raise InputError(
            f"{type(plugin).__name__} needs to know where the encoder ends. "
            "Wrap your model as ce4l_avalanche.models.AdaptedModel(encoder, head, width)."
        )
    return strategy.model
