"""A scenario's loss, which is also the plugin that applies the rest of its training protocol."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from avalanche.benchmarks.utils.data_loader import MultiDatasetDataLoader
from avalanche.core import SupervisedPlugin
from torch import Tensor

from ..data.loading import BatchSource, Samples, samples_behind
from ..models.base import AdaptedModel


@dataclass
class Acceleration:
    """Opt-in speed-ups for a GPU. Set them on `benchmark.criterion.acceleration`."""

    resident: bool = False
    """Keep the features on the GPU when they fit."""
    fused: bool = False
    """Fused optimiser steps. On the CPU they are always on."""
    bf16: bool = False
    compile: bool = False
    """`torch.compile` the head."""


class Criterion(SupervisedPlugin):
    """Avalanche adds a criterion that is a plugin to the strategy, so stock strategies get all of this too.

    It loads whole batches at once, and follows the rules that `make_optimizer` put in a parameter group under
    "protocol": `restart` (a new state for each task), `anneal` and `clip`. Your own optimiser is left alone.
    """

    def __init__(self, loss: Callable[[Any, Any], Tensor], samples: Samples, drop_last: bool = False) -> None:
        super().__init__()
        self.loss, self.samples, self.drop_last = loss, samples, drop_last
        self.acceleration = Acceleration()

    def __call__(self, output: Any, y: Any) -> Tensor:
        return self.loss(output, y)

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any], strategy: Any, stream: Any) -> None:
        pass

    def before_training(self, strategy: Any, **kwargs: Any) -> None:
        if isinstance(strategy.model, AdaptedModel):
            strategy.model.bf16 = self.acceleration.bf16
            if self.acceleration.compile and strategy.model.head._compiled_call_impl is None:
                strategy.model.head.compile(dynamic=True)
        if self.acceleration.resident and strategy.device.type == "cuda" and self.samples.device.type == "cpu":
            self.samples.move(strategy.device)

    def before_eval(self, strategy: Any, **kwargs: Any) -> None:
        self.before_training(strategy)

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        for group in strategy.optimizer.param_groups:
            if "protocol" in group:
                group["fused"] = True if strategy.device.type == "cpu" or self.acceleration.fused else None
                if group["protocol"].get("restart"):
                    strategy.optimizer.state.clear()
                for parameter in group["params"] if group["fused"] else ():
                    # A restored step count is on the CPU, and a fused step wants it beside the parameter.
                    if "step" in (state := strategy.optimizer.state.get(parameter, {})):
                        state["step"] = state["step"].to(parameter.device)
        loader = strategy.dataloader
        single = isinstance(loader, MultiDatasetDataLoader) and len(loader.datasets) == 1
        if self.drop_last and single and (full := len(loader.datasets[0]) // loader.batch_sizes[0]):
            loader.loader_kwargs["drop_last"], loader.n_iterations = True, full
        self.before_eval_exp(strategy)

    def before_eval_exp(self, strategy: Any, **kwargs: Any) -> None:
        loader = strategy.dataloader
        if isinstance(loader, MultiDatasetDataLoader) and samples_behind(loader.datasets):
            options = loader.loader_kwargs
            if options["collate_fn"] == self.samples.collate:
                source = BatchSource(loader.datasets, options.get("num_workers", 0), options.get("pin_memory", False))
                loader._make_pytorch_loader = lambda _, batches: source.loader(batches)

    def before_update(self, strategy: Any, **kwargs: Any) -> None:
        for group in strategy.optimizer.param_groups:
            protocol = group.get("protocol", {})
            if "clip" in protocol:
                torch.nn.utils.clip_grad_norm_(group["params"], protocol["clip"], foreach=True)
            if protocol.get("anneal"):
                clock = strategy.clock
                epochs = clock.train_exp_epochs + 1 + clock.train_epoch_iterations / len(strategy.dataloader)
                base = group.setdefault("initial_lr", group["lr"])
                group["lr"] = base / (1 + 10 * epochs / strategy.train_epochs) ** 0.75
