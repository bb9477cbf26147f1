"""What the methods share."""

import copy
import inspect
from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from avalanche.core import SupervisedPlugin
from avalanche.training import Naive
from torch import Tensor, nn
from torch.nn import functional as F

from ..data.loading import read_in_order
from ..errors import InputError
from ..models.base import AdaptedModel


class Method(SupervisedPlugin):
    """A plugin whose state is tensors and plain values, so that it can go in a checkpoint."""

    settings: dict[str, Any]
    """The constructor's arguments, by which a checkpoint knows its run."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        method = super().__new__(cls)
        arguments = inspect.signature(cls.__init__).bind_partial(method, *args, **kwargs)
        arguments.apply_defaults()
        method.settings = {k: v for k, v in arguments.arguments.items() if isinstance(v, int | float | str | None)}
        return method

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any], strategy: Any, stream: Sequence[Any]) -> None:
        """`stream` is the training stream. The model has already been restored."""

    def storage(self) -> int:
        """How many numbers the method keeps outside the model."""
        return 0


class PluginStrategy(Naive):
    """`Naive` with one plugin. It takes the keyword arguments of both, and keeps the plugin as `method`."""

    method: Any

    def __init_subclass__(cls, plugin: type[Method], **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        own = inspect.signature(plugin.__init__).parameters

        def init(self: PluginStrategy, *, plugins: Sequence[Any] | None = None, **arguments: Any) -> None:
            self.method = plugin(**{name: arguments.pop(name) for name in own if name in arguments})
            Naive.__init__(self, plugins=[self.method, *(plugins or ())], **arguments)

        # Set here, since Avalanche wraps an __init__ from the class body in a check that refuses **arguments.
        cls.__init__ = init  # type: ignore[assignment,method-assign]


def adapted_model(strategy: Any, plugin: object) -> AdaptedModel:
    if not isinstance(strategy.model, AdaptedModel):
        raise InputError(
            f"{type(plugin).__name__} needs to know where the encoder ends. "
            "Wrap your model as ce4l_avalanche.models.AdaptedModel(encoder, head, width)."
        )
    return strategy.model


def whole_stream(strategy: Any) -> Sequence[Any]:
    """The current experience's stream, also when training goes on from a slice of it."""
    stream = strategy.experience.origin_stream
    return stream if getattr(stream, "slice_ids", None) is None else stream._make_slice(None)


def batches(strategy: Any, dataset: Any, num_workers: int = 0) -> Iterator[tuple[Any, Any]]:
    """One pass in order, on the strategy's device."""
    for x, y, *_ in read_in_order(dataset, strategy.train_mb_size, num_workers):
        yield x.to(strategy.device), y.to(strategy.device)


def make_teacher(model: nn.Module, weights: dict[str, Tensor] | None = None) -> nn.Module:
    """A frozen copy in evaluation mode, with the model's own weights or those from a checkpoint."""
    teacher = copy.deepcopy(model).eval().requires_grad_(False)
    if weights is not None:
        teacher.load_state_dict(weights)
    return teacher


def squared_error(outputs: Sequence[Tensor], targets: Sequence[Tensor]) -> Tensor:
    return torch.stack([F.mse_loss(output, target) for output, target in zip(outputs, targets, strict=True)]).sum()


def count_numbers(value: Any) -> int:
    if isinstance(value, Tensor):
        return value.numel()
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return sum(map(count_numbers, parts))


def optimizer_state(optimizer: torch.optim.Optimizer, model: nn.Module) -> dict[str, Any]:
    """By parameter name, since the order within the optimiser depends on when each parameter was added."""
    return {name: optimizer.state[p] for name, p in model.named_parameters() if optimizer.state.get(p)}


def load_optimizer_state(optimizer: torch.optim.Optimizer, model: nn.Module, state: dict[str, Any]) -> None:
    names = {parameter: name for name, parameter in model.named_parameters()}
    order = [names.get(parameter) for group in optimizer.param_groups for parameter in group["params"]]
    by_index = {index: state[name] for index, name in enumerate(order) if name in state}
    optimizer.load_state_dict({"state": by_index, "param_groups": optimizer.state_dict()["param_groups"]})
