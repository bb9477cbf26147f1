"""Saving and resuming a strategy."""

import copy
import json
import time
import warnings
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from avalanche.core import SupervisedPlugin
from avalanche.training import JointTraining, Naive
from torch import Tensor, nn

from ... import training
from ...engine.criterion import Criterion
from ...engine.epoch import BetweenSteps
from ...engine.processes import is_first
from ...engine.randomness import random_state, set_random_state
from ...engine.strategy import Strategy, added_plugins, keep_optimizer_state, model_of
from ...engine.tasks import ends_task, trains_on_a_piece
from ...errors import InputError
from ...models import slots
from ...models.base import AdaptedModel, Slot
from ...models.pictures import Inside, PictureEncoder
from ...parts import chosen_arguments, is_literal, name_of
from ...paths import user_path
from ...training.state import load_optimizer_state, optimizer_state, settings_of, unrecorded_settings
from ..config.catalogue import OURS, defined_name
from ..config.names import StoredNames
from ..monitor import Monitor
from .checkpoint_file import read_checkpoint, write_checkpoint
from .identity import Identity, differing
from .upgrades import fingerprint_like, fit_to_model

_OURS_AND_AVALANCHE = ("ce4l_avalanche", "avalanche")
_PLUGIN_NAMES = {Monitor: "Monitor"} | {plugin: name for name, plugin in training.BUILT_IN.items()}
_SLOTS: dict[str, type] = {**slots.BUILT_IN, **training.INSIDE}
_SLOT_NAMES = {slot: name for name, slot in _SLOTS.items()}


def _plugin_name(plugin: Any) -> str:
    return _PLUGIN_NAMES.get(type(plugin), type(plugin).__name__)


def _spec(part: Slot | Inside) -> dict[str, Any]:
    return {"kind": _SLOT_NAMES.get(type(part), defined_name(type(part))), "arguments": copy.deepcopy(part.arguments)}


def slot_spec(model: nn.Module) -> dict[str, Any] | None:
    """What rebuilds the slot, and whatever is inside a backbone."""
    if not isinstance(model, AdaptedModel):
        return None
    is_filled = isinstance(model.encoder, PictureEncoder) and type(model.encoder.inside) is not Inside
    return _spec(model.slot) | ({"inside": _spec(model.encoder.inside)} if is_filled else {})  # type: ignore[arg-type]


def _rebuilt(present: Any, spec: dict[str, Any], base: type, path: Path) -> Any:
    name = spec["kind"]
    if _spec(present) == {"kind": name, "arguments": spec["arguments"]}:
        return present
    kind = _SLOTS.get(name) or StoredNames([]).find(name, str(path))
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise InputError(f"{path}: names {name} as its slot, which is not one. The file has been tampered with.")
    return kind(**copy.deepcopy(spec["arguments"]))


def _keep_former_ways(parts: Iterable[Any], state: dict[str, Any]) -> None:
    """Give the `parts` the settings that they had when the checkpoint's run began, where those were implied."""
    for part in parts:
        for name, settings in state.get("former_ways", {}).items():
            if isinstance(part, OURS.get(name, ())):
                vars(part).update(settings)


def load_model(model: nn.Module, state: dict[str, Any], path: Path) -> None:
    """Rebuild the slot, which may have grown, and load the weights of the checkpoint from `path`."""
    _keep_former_ways(model.modules(), state)
    if state["slot"] and isinstance(model, AdaptedModel):
        model.slot = _rebuilt(model.slot, state["slot"], Slot, path)
        if "inside" in state["slot"] and isinstance(model.encoder, PictureEncoder):
            model.encoder.inside = _rebuilt(model.encoder.inside, state["slot"]["inside"], Inside, path)
    try:
        model.load_state_dict(state["model"])
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[-1].strip()[:200]
        raise InputError(f"{path}: was saved from another model ({cause}). Use the model that wrote it.") from None


def _keeps_state(kind: type) -> bool:
    return hasattr(kind, "state_dict") and hasattr(kind, "load_state_dict")


def require_both_halves(kind: Any) -> None:
    """Refuse a part that saves its state and cannot take it back."""
    saves = getattr(kind, "state_dict", training.Method.state_dict) is not training.Method.state_dict
    loads = getattr(kind, "load_state_dict", training.Method.load_state_dict) is not training.Method.load_state_dict
    if saves and not loads:
        raise InputError(
            f"{defined_name(kind)} has a state_dict but no load_state_dict, so a resumed run would silently lose "
            "its state. Give it both."
        )


def unsaved_parts(strategy: Strategy) -> list[type]:
    """The classes of the strategy and of its plugins whose state a checkpoint cannot hold."""
    plugins = [plugin for plugin in added_plugins(strategy) if not isinstance(plugin, Criterion | CheckpointPlugin)]
    parts = plugins if isinstance(strategy, Naive | JointTraining) else [strategy, *plugins]
    return [type(part) for part in parts if not _keeps_state(type(part))]


def save_model_alone(model: nn.Module, path: Path) -> None:
    """For a run that cannot be resumed: enough to predict."""
    _require_numbers(model)
    write_checkpoint(path, {"slot": slot_spec(model), "model": model.state_dict(), "plugins": []})


def _require_numbers(model: nn.Module) -> None:
    """A buffer may well be infinite, as an attention mask is."""
    finite = all(parameter.isfinite().all() for parameter in model.parameters())
    if not finite or any(value.isnan().any() for value in model.state_dict().values() if isinstance(value, Tensor)):
        raise FloatingPointError("The weights have turned NaN. Lower the learning rate.")


def _optimisation(strategy: Strategy) -> dict[str, Any]:
    """The optimiser with its plain settings, and the rest of any recipe."""
    defaults = strategy.optimizer.defaults
    found = {"lr": defaults.get("lr"), "optimizer": name_of(strategy.optimizer)}
    found |= {f"optimizer.{name}": value for name, value in defaults.items() if name != "lr" and is_literal(value)}
    for recipe in (plugin.recipe for plugin in strategy.plugins if isinstance(plugin, Criterion)):
        found |= {"Recipe.clip": recipe.clip, "Recipe.restart": recipe.restart, "Recipe.every": recipe.every}
        found["Recipe.schedule"] = recipe.schedule and name_of(recipe.schedule)
        arguments = chosen_arguments(recipe.schedule)
        found |= {f"Recipe.schedule.{name}": value for name, value in arguments.items() if is_literal(value)}
    return found


def _survives_a_split_epoch(part: Any) -> bool:
    """A user's hook on an epoch's start or end may keep sums that its `state_dict` leaves out."""
    theirs = [kind for kind in type(part).__mro__ if kind.__module__.partition(".")[0] not in _OURS_AND_AVALANCHE]
    hooks = ("before_training_epoch", "after_training_epoch", "training_epoch")
    watches_epochs = any(hook in vars(kind) for kind in theirs for hook in hooks)
    return getattr(part, "resumes_mid_epoch", False) or not watches_epochs


class CheckpointPlugin(SupervisedPlugin):
    """Saves after each call to `train`, and between two steps once `minutes` have passed. Nothing is pickled.

    Call `restore` before training, and go on from the task that it returns::

        done = checkpoint.restore(strategy, benchmark.train_stream)
        if not checkpoint.mid_task:  # A task is saved before it is scored, so the scoring is repeated.
            strategy.eval(benchmark.test_ego_stream)
        for experience in benchmark.train_stream[done:]:
            strategy.train(experience)
            strategy.eval(benchmark.test_ego_stream)

    An online stream is saved only where a task ends. With a plugin of your own that has `before_training_epoch` or
    `after_training_epoch`, saves wait for an epoch's end, unless the plugin sets `resumes_mid_epoch = True`.

    The strategy must be `Naive`, `JointTraining` or a subclass, or else have `state_dict()` and
    `load_state_dict(state)`. Its other plugins need `state_dict()` and `load_state_dict(state, strategy, stream)`.

    It refuses a checkpoint of other data, seed, recipe or method settings, and the stock `ReplayPlugin`, whose state
    cannot be saved.

    :param path: the checkpoint's file.
    :param minutes: the least time between two saves within a task.
    """

    def __init__(self, path: str | Path, minutes: float = 5.0) -> None:
        super().__init__()
        self.path = user_path(path)
        self.minutes = minutes
        self.mid_task = False
        """Whether `restore` found a task half done. If not, evaluations since the last task ended are not in it."""
        self.mid_epoch = False
        """Whether it found an epoch half done."""
        self._saved_at = time.monotonic()
        self._pending: dict[str, Any] | None = None
        self._stream: Sequence[Any] | None = None
        self._between_steps = BetweenSteps(self._save_within_epoch)
        self._splits_epochs = False
        self._adopted: dict[str, Any] = {}
        self._former_ways: dict[str, Any] = {}
        self._random_at_epoch: dict[str, Any] = {}

    def _plugins(self, strategy: Strategy) -> list[Any]:
        return [
            plugin for plugin in added_plugins(strategy) if plugin is not self and not isinstance(plugin, Criterion)
        ]

    @staticmethod
    def _metrics(strategy: Strategy) -> list[Any]:
        return [metric for metric in strategy.evaluator.metrics if hasattr(metric, "state_dict")]

    def _identify(self, strategy: Strategy, stream: Sequence[Any]) -> dict[str, Any]:
        """What must be the same for a checkpoint to belong to this run."""
        benchmark = getattr(stream, "benchmark", None)
        identity = {"_fingerprint": getattr(benchmark, "fingerprint", None)}
        identity |= {name: getattr(benchmark, name, None) for name in ("tasks", "views", "seed")}
        identity["conventions"] = dict(getattr(benchmark, "conventions", {}))
        identity |= {name: getattr(strategy, name) for name in ("train_epochs", "train_mb_size")}
        identity["samples"] = [len(experience.dataset) for experience in stream]
        identity |= _optimisation(strategy)
        for plugin in self._plugins(strategy):
            identity |= {f"{_plugin_name(plugin)}.{name}": value for name, value in settings_of(plugin).items()}
        return json.loads(json.dumps(identity))  # As it will be read back.

    def _warn_of_unrecorded_settings(self, strategy: Strategy) -> None:
        for plugin in self._plugins(strategy):
            for name in unrecorded_settings(plugin):
                warnings.warn(
                    f"{_plugin_name(plugin)} has no attribute {name}, so a resume cannot notice a change of that "
                    f"setting. Keep it as self.{name}.",
                    stacklevel=3,
                )

    def _save(self, strategy: Strategy, mid_task: bool, mid_epoch: bool = False) -> None:
        if not is_first():
            return
        _require_numbers(model_of(strategy))
        state = {
            "identity": self._identity,
            "adopted": self._adopted,
            "former_ways": self._former_ways,
            "mid_task": mid_task,
            "clock": vars(strategy.clock),
            "slot": slot_spec(model_of(strategy)),
            "model": model_of(strategy).state_dict(),
            "strategy": strategy.state_dict() if hasattr(strategy, "state_dict") else None,
            "optimizer": optimizer_state(strategy.optimizer, model_of(strategy)),
            "plugins": [[_plugin_name(plugin), plugin.state_dict()] for plugin in self._plugins(strategy)],
            "metrics": [metric.state_dict() for metric in self._metrics(strategy)],
            "random": random_state(strategy.device),
        }
        if mid_epoch:
            state["random_at_epoch"] = self._random_at_epoch
        write_checkpoint(self.path, state)
        self._saved_at = time.monotonic()

    def _load(self, strategy: Strategy, state: dict[str, Any]) -> None:
        plugins = self._plugins(strategy)
        metrics = self._metrics(strategy)
        saved = [name for name, _ in state["plugins"]]
        if saved != [_plugin_name(plugin) for plugin in plugins] or len(metrics) != len(state["metrics"]):
            raise InputError(f"{self.path}: was saved with other plugins or metrics ({saved}). Use another path.")
        self._former_ways = state.get("former_ways", {})
        _keep_former_ways(plugins, state)
        load_model(model_of(strategy), state, self.path)
        model_of(strategy).to(strategy.device)
        if state.get("strategy") is not None:
            strategy.load_state_dict(copy.deepcopy(state["strategy"]))
        for plugin, (_, plugin_state) in zip(plugins, state["plugins"], strict=True):
            plugin.load_state_dict(copy.deepcopy(plugin_state), strategy, self._stream)
        for metric, metric_state in zip(metrics, state["metrics"], strict=True):
            metric.load_state_dict(copy.deepcopy(metric_state))
        load_optimizer_state(strategy.optimizer, model_of(strategy), state["optimizer"])
        vars(strategy.clock).update(state["clock"])
        set_random_state(state["random"], strategy.device)

    def restore(self, strategy: Strategy, stream: Sequence[Any]) -> int:
        """Attach to the strategy and load the checkpoint, if there is one. Returns how many experiences are done.

        :param strategy: not yet trained.
        :param stream: the whole training stream.
        """
        for part in (strategy, *self._plugins(strategy)):
            require_both_halves(type(part))
        if unsaved := unsaved_parts(strategy):
            raise InputError(
                f"{defined_name(unsaved[0])} has no state_dict and load_state_dict, so a resumed run would silently "
                "lose its state. Give it both."
            )
        self._warn_of_unrecorded_settings(strategy)
        self._identity = self._identify(strategy, stream)
        # First in line: it must save and load before any other plugin starts an epoch.
        strategy.plugins[:] = [self, *(plugin for plugin in strategy.plugins if plugin is not self)]
        if self._between_steps not in strategy.plugins:
            strategy.plugins.insert(strategy.plugins.index(strategy.clock), self._between_steps)
        self._splits_epochs = all(map(_survives_a_split_epoch, [strategy, *self._plugins(strategy)]))
        self._stream = stream
        if not self.path.exists():
            return 0
        state = read_checkpoint(self.path)
        self._adopted = state["adopted"]
        benchmark: Any = getattr(stream, "benchmark", None) if self._identity["_fingerprint"] else None
        if benchmark:
            is_its_own = stream is benchmark.train_stream
            if self._adopted:
                benchmark.adopt(self._adopted)
            benchmark.fingerprint = fingerprint_like(state["identity"]["_fingerprint"], benchmark)
            self._stream = stream = benchmark.train_stream if is_its_own else stream
        _keep_former_ways(self._plugins(strategy), state)
        state = fit_to_model(state, strategy.model, benchmark, strategy.optimizer)
        self._identity = self._identify(strategy, stream)
        if changes := differing(state["identity"], self._identity):
            raise InputError("\n".join([f"{self.path}: belongs to a different run.", *changes, "Use another path."]))
        self._load(strategy, state)
        keep_optimizer_state(strategy)
        self.mid_task = state["mid_task"]
        self.mid_epoch = "random_at_epoch" in state
        self._pending = state if self.mid_task else None
        return strategy.clock.train_exp_counter

    def before_training(self, strategy: Strategy, **kwargs: Any) -> None:
        if self._stream is None:
            raise InputError("Call CheckpointPlugin.restore(strategy, benchmark.train_stream) before training.")

    def before_training_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        if self._pending:
            # Avalanche reads the number of epochs once, just after this.
            strategy.train_epochs -= self._pending["clock"]["train_exp_epochs"]

    def before_training_epoch(self, strategy: Strategy, **kwargs: Any) -> None:
        if self._pending:
            # The plugins have just set the task up afresh, so everything is loaded once more.
            strategy.train_epochs += self._pending["clock"]["train_exp_epochs"]
            self._take_up_epoch(strategy, self._pending)
            self._pending = None
        elif strategy.clock.train_exp_epochs and self._is_due(strategy):
            self._save(strategy, mid_task=True)
        if not trains_on_a_piece(strategy):
            self._random_at_epoch = random_state(strategy.device)

    def _take_up_epoch(self, strategy: Strategy, state: dict[str, Any]) -> None:
        """An epoch that broke off draws the same batches again, and passes over those that are done."""
        self._load(strategy, state)
        if self.mid_epoch:
            set_random_state(state["random_at_epoch"], strategy.device)
            self._between_steps.skip(state["clock"]["train_epoch_iterations"], partial(self._load, state=state))

    def _save_within_epoch(self, strategy: Strategy) -> None:
        if self._splits_epochs and self._is_due(strategy):
            self._save(strategy, mid_task=True, mid_epoch=True)

    def _is_due(self, strategy: Strategy) -> bool:
        return time.monotonic() - self._saved_at >= 60 * self.minutes and not trains_on_a_piece(strategy)

    def after_training(self, strategy: Strategy, **kwargs: Any) -> None:
        if ends_task(strategy):
            self._save(strategy, mid_task=False)


class RunCheckpointPlugin(CheckpointPlugin):
    """For a run folder. It goes by the run's `identity`, which has every setting, whether or not its part keeps it."""

    def __init__(self, path: Path, minutes: float, identity: Identity) -> None:
        super().__init__(path, minutes)
        self._run = identity

    def _identify(self, strategy: Strategy, stream: Sequence[Any]) -> dict[str, Any]:
        """The underscore keeps gin's names apart from those of live objects, whose values may have another form."""
        return {f"_{name}": value for name, value in self._run.flat().items()} | {"_fingerprint": self._run.fingerprint}

    def _warn_of_unrecorded_settings(self, strategy: Strategy) -> None:
        pass

    def start_from(self, strategy: Strategy, state: dict[str, Any]) -> None:
        """After a `restore` that found nothing: load another run's state, which has been made to fit this one."""
        self._load(strategy, state)
        keep_optimizer_state(strategy)
