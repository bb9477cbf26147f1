"""The bases of every method."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from avalanche.core import SupervisedPlugin
from avalanche.training import Naive
from torch import Tensor, nn

from ..engine.strategy import Strategy, model_of
from ..errors import InputError
from ..models.base import AdaptedModel
from ..parts import constructors
from .state import bytes_in_state, count_numbers, tensors_in


@dataclass(frozen=True)
class Budget:
    """What a method may keep beside the model. None sets no limit.

    :param memory: in bytes.
    :param exemplars: in samples of each class.
    """

    memory: int | None = None
    exemplars: int | None = None


class Method(SupervisedPlugin):
    """An Avalanche plugin whose runs can be resumed, and whose storage is counted.

    Keep each argument of `__init__` as an attribute of the same name: that is how a checkpoint notices a change.
    After a resume in mid-task, the hooks that start a task run again and the state is then loaded over them, so
    they must not add to the model twice.

    - A checkpoint can fall between any two steps. But if your plugin has `before_training_epoch` or
      `after_training_epoch`, saves wait for the epoch's end, in case it keeps sums over an epoch. If `state_dict` holds
      all such sums, set `resumes_mid_epoch = True`.

    - Counters and random generators belong in the state, as does whatever a subclass of our plugins adds.
    - Under a budget, a method with a `ReplayBuffer` sets its `budget` in `fill`. If it takes no gradient steps, set
      `takes_steps = False`.
    - `class Mine(VISTA)` is chosen with `Run.strategy = @Mine` and `Run.plugins = []`, and takes VISTA's settings, as
      in `Mine.rank = 8`.
    """

    is_told_the_task = False
    """Whether it gets each test sample's task. Reports then show it as an upper bound, and not as a rival."""

    takes_steps = True
    """False if it makes no use of the head, the optimiser and the epochs. Reports then do not list those for it."""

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

    def storage_bytes(self) -> int:
        """What they take: those in `state_dict` by their type, and any others as 4 bytes each."""
        return bytes_in_state(self)

    def bytes_needed(self, model: nn.Module, benchmark: Any) -> int:
        """What it will keep after the last task, whatever the budget. A run with less is refused before it starts.

        :param model: not yet trained.
        :param benchmark: one of ours.
        """
        return 0

    def fill(self, budget: Budget, model: nn.Module, benchmark: Any) -> dict[str, Any]:
        """Choose a size that uses the `budget`, or raise an `InputError`. By default it has no size to choose.

        :param budget: what is left beyond `bytes_needed`.
        :param model: not yet trained.
        :param benchmark: one of ours.
        :returns: those of its arguments that the budget overrules, each with its new value, or None if it has none.
        """
        return {}


class MethodStrategy(Naive):
    """Avalanche's `Naive` with one method.

    `class Mine(MethodStrategy, of=MyPlugin)` makes the plugin itself, and takes the plugin's arguments as its own.

    :param method: the plugin. It comes before any others, and is kept as `self.method`.
    :param plugins: further plugins.
    :param naive: the other arguments of `Naive`: model, optimizer, criterion, train_mb_size and so on.
    """

    def __init__(self, *, method: Method, plugins: Sequence[SupervisedPlugin] | None = None, **naive: Any) -> None:
        self.method = method
        super().__init__(plugins=[method, *(plugins or ())], **naive)

    def __init_subclass__(cls, of: type[Method] | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if of is not None:
            cls.__init__ = _constructor_for(cls, of)  # type: ignore[method-assign]


def _constructor_for(strategy: Any, plugin: type[Method]) -> Any:
    """Its signature has the plugin's arguments, so that their defaults and roles are written once."""
    own, _ = constructors(plugin)[0]

    def __init__(self: MethodStrategy, **naive: Any) -> None:
        method = plugin(**{name: naive.pop(name) for name in own if name in naive})
        super(strategy, self).__init__(method=method, **naive)

    first, rest = inspect.signature(__init__).parameters.values()
    named = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own.values()]
    __init__.__signature__ = inspect.Signature([first, *named, rest])  # type: ignore[attr-defined]
    return __init__


def adapted_model(strategy: Strategy, plugin: object) -> AdaptedModel:
    if not isinstance(model_of(strategy), AdaptedModel):
        raise InputError(
            f"{type(plugin).__name__} needs to know where the encoder ends. "
            "Wrap your model as ce4l_avalanche.models.AdaptedModel(encoder, head, width)."
        )
    return model_of(strategy)
