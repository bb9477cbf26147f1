"""Saving and resuming a strategy."""

import copy
import random
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from avalanche.core import SupervisedPlugin
from avalanche.training import JointTraining, Naive
from avalanche.training.templates.base_sgd import PeriodicEval
from torch import nn

from ..errors import InputError
from ..models.base import AdaptedModel, Slot
from ..training.base import load_optimizer_state, optimizer_state
from .checkpoint_file import read_checkpoint, write_checkpoint
from .folder import differing


def _slot_spec(model: nn.Module) -> dict[str, Any] | None:
    if not isinstance(model, AdaptedModel):
        return None
    return {"kind": type(model.slot).__name__, "arguments": copy.deepcopy(model.slot.arguments)}


def load_model(model: nn.Module, state: dict[str, Any]) -> None:
    """Rebuild the slot, which may have grown, and load the weights."""
    if state["slot"] and state["slot"] != _slot_spec(model):
        model.slot = Slot.kinds[state["slot"]["kind"]](**copy.deepcopy(state["slot"]["arguments"]))
    model.load_state_dict(state["model"])


def _random_state(device: torch.device) -> dict[str, Any]:
    name, keys, *rest = np.random.get_state()
    return {
        "python": random.getstate(),
        "numpy": [name, np.asarray(keys).tolist(), *rest],
        "torch": torch.get_rng_state(),
        "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
    }


def _set_random_state(state: dict[str, Any], device: torch.device) -> None:
    version, keys, gauss = state["python"]
    random.setstate((version, tuple(keys), gauss))
    np.random.set_state(tuple(state["numpy"]))
    torch.set_rng_state(state["torch"])
    if device.type == "cuda" and state["cuda"] is not None:
        torch.cuda.set_rng_state(state["cuda"], device)


class CheckpointPlugin(SupervisedPlugin):
    """Saves after each call to `train`, and between epochs once `minutes` have passed. Nothing is pickled.

    Call `restore` before training, and go on from the task that it returns::

        done = checkpoint.restore(strategy, benchmark.train_stream)
        if not checkpoint.mid_task:  # A task is saved before it is scored, so the scoring is repeated.
            strategy.eval(benchmark.test_ego_stream)
        for experience in benchmark.train_stream[done:]:
            strategy.train(experience)
            strategy.eval(benchmark.test_ego_stream)

    The strategy must be `Naive`, `JointTraining` or one of ours. Its other plugins need `state_dict()` and
    `load_state_dict(state, strategy, stream)`.
    """

    def __init__(self, path: str | Path, minutes: float = 5.0) -> None:
        super().__init__()
        self.path, self.minutes = Path(path), minutes
        self.mid_task = False
        """Whether `restore` found a task half done. If not, evaluations since the last task ended are not in it."""
        self._saved_at = time.monotonic()
        self._pending: dict[str, Any] | None = None
        self._stream: Sequence[Any] | None = None

    def _plugins(self, strategy: Any) -> list[Any]:
        known = (self, strategy.evaluator, strategy.clock)
        plugins = [
            plugin for plugin in strategy.plugins if plugin not in known and not isinstance(plugin, PeriodicEval)
        ]
        opaque = [plugin for plugin in plugins if not hasattr(plugin, "state_dict")]
        if opaque or not isinstance(strategy, Naive | JointTraining):
            name = type(opaque[0] if opaque else strategy).__name__
            raise InputError(f"{name} has no state_dict, so a resumed run would silently lose its state. Give it one.")
        return plugins

    @staticmethod
    def _metrics(strategy: Any) -> list[Any]:
        return [metric for metric in strategy.evaluator.metrics if hasattr(metric, "state_dict")]

    def _identify(self, strategy: Any, stream: Sequence[Any]) -> dict[str, Any]:
        """What must be the same for a checkpoint to belong to this run."""
        benchmark = getattr(stream, "benchmark", None)
        identity = {name: getattr(benchmark, name, None) for name in ("_fingerprint", "tasks", "views", "seed")}
        identity |= {name: getattr(strategy, name) for name in ("train_epochs", "train_mb_size")}
        identity |= {"samples": [len(e.dataset) for e in stream], "lr": strategy.optimizer.defaults.get("lr")}
        for plugin in self._plugins(strategy):
            identity |= {f"{type(plugin).__name__}.{k}": v for k, v in getattr(plugin, "settings", {}).items()}
        return identity

    def _save(self, strategy: Any, mid_task: bool) -> None:
        weights = strategy.model.state_dict()
        if not all(tensor.isfinite().all() for tensor in weights.values()):
            raise FloatingPointError("The weights have turned NaN. Lower the learning rate.")
        state = {
            "identity": self._identity,
            "mid_task": mid_task,
            "clock": vars(strategy.clock),
            "slot": _slot_spec(strategy.model),
            "model": weights,
            "optimizer": optimizer_state(strategy.optimizer, strategy.model),
            "plugins": [[type(plugin).__name__, plugin.state_dict()] for plugin in self._plugins(strategy)],
            "metrics": [metric.state_dict() for metric in self._metrics(strategy)],
            "random": _random_state(strategy.device),
        }
        write_checkpoint(self.path, state)
        self._saved_at = time.monotonic()

    def _load(self, strategy: Any, state: dict[str, Any]) -> None:
        plugins, metrics = self._plugins(strategy), self._metrics(strategy)
        saved, present = [name for name, _ in state["plugins"]], [type(plugin).__name__ for plugin in plugins]
        if saved != present or len(metrics) != len(state["metrics"]):
            raise InputError(f"{self.path}: was saved with other plugins or metrics ({saved}). Use another path.")
        try:
            load_model(strategy.model, state)
        except RuntimeError:
            raise InputError(f"{self.path}: was saved from another model. Use another path.") from None
        strategy.model.to(strategy.device)
        for plugin, (_, plugin_state) in zip(plugins, state["plugins"], strict=True):
            plugin.load_state_dict(copy.deepcopy(plugin_state), strategy, self._stream)
        for metric, metric_state in zip(metrics, state["metrics"], strict=True):
            metric.load_state_dict(copy.deepcopy(metric_state))
        load_optimizer_state(strategy.optimizer, strategy.model, state["optimizer"])
        vars(strategy.clock).update(state["clock"])
        _set_random_state(state["random"], strategy.device)

    def restore(self, strategy: Any, stream: Sequence[Any]) -> int:
        """Attach to the strategy and load the checkpoint, if there is one. Returns how many tasks are done."""
        self._identity = self._identify(strategy, stream)
        # First in line: it must save and load before any other plugin starts an epoch.
        strategy.plugins[:] = [self, *(plugin for plugin in strategy.plugins if plugin is not self)]
        self._stream = stream
        if not self.path.exists():
            return 0
        state = read_checkpoint(self.path)
        if changes := differing(state["identity"], self._identity):
            raise InputError("\n".join([f"{self.path}: belongs to a different run.", *changes, "Use another path."]))
        self._load(strategy, state)
        strategy.optimized_param_id = {}  # While this is None, Avalanche clears the optimiser's state.
        self.mid_task = state["mid_task"]
        self._pending = state if self.mid_task else None
        return strategy.clock.train_exp_counter

    def before_training(self, strategy: Any, **kwargs: Any) -> None:
        if self._stream is None:
            raise InputError("Call CheckpointPlugin.restore(strategy, benchmark.train_stream) before training.")

    def before_training_exp(self, strategy: Any, **kwargs: Any) -> None:
        if self._pending:
            # Avalanche reads the number of epochs once, just after this.
            strategy.train_epochs -= self._pending["clock"]["train_exp_epochs"]

    def before_training_epoch(self, strategy: Any, **kwargs: Any) -> None:
        if self._pending:
            # The plugins have just set the task up afresh, so everything is loaded once more.
            strategy.train_epochs += self._pending["clock"]["train_exp_epochs"]
            self._load(strategy, self._pending)
            self._pending = None
        elif strategy.clock.train_exp_epochs and time.monotonic() - self._saved_at >= 60 * self.minutes:
            self._save(strategy, mid_task=True)

    def after_training(self, strategy: Any, **kwargs: Any) -> None:
        self._save(strategy, mid_task=False)
