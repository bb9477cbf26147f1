"""Training what sits in the slot: the common part of VISTA, S-Prompt+ and L2P+."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..engine.randomness import aside
from ..engine.strategy import Strategy, batches, model_of
from ..engine.tasks import current_task, ends_task, starts_task, whole_tasks
from ..errors import InputError, require_range
from ..models.base import AdaptedModel, Slot, evaluating
from ..models.slots.adapters import RoutedAdapters
from ..models.slots.routers import ROUTERS
from .base import Method, adapted_model
from .state import FLOAT, count_bytes, load_optimizer_state, optimizer_state

READOUT_PARTS = 5


def task_name(experience: Any) -> str:
    return getattr(experience, "task_name", None) or str(experience.current_experience)


def require_free_slot(model: AdaptedModel, kind: type[Slot]) -> bool:
    """Whether the slot is still empty. It must be that, or hold `kind`."""
    if type(model.slot) not in (Slot, kind):
        raise InputError("The model's adapter slot belongs to another method. Use one adapter method, on a new model.")
    return type(model.slot) is Slot


def freeze_shared(model: AdaptedModel) -> None:
    """Dropout stays on, as in the paper's runs, but normalisation layers stop updating their statistics."""
    for parameter in model.shared_parameters():
        parameter.requires_grad_(False)
        parameter.grad = None
    for module in model.modules():
        if getattr(module, "track_running_stats", False):
            module.eval()


class SlotMethod(Method):
    """Steps the slot's parameters with an Adam of their own, whatever optimiser the head uses."""

    def __init__(self, bottleneck: int, lr: float | None) -> None:
        require_range(1, bottleneck=bottleneck)
        require_range(0, lr=lr)
        super().__init__()
        self.bottleneck = bottleneck
        self.lr = lr
        self.optimizer: torch.optim.Optimizer | None = None

    def _train(self, strategy: Strategy, parameters: Iterable[nn.Parameter]) -> None:
        self._slot = model_of(strategy).slot.to(strategy.device)
        lr = strategy.optimizer.defaults["lr"] if self.lr is None else self.lr
        self.optimizer = torch.optim.Adam(parameters, lr=lr, fused=True if strategy.device.type == "cpu" else None)
        # Avalanche puts every parameter of the model in the main optimiser, and fails on a new one if that has
        # several groups. They rest in the first group, which never sees a gradient for them.
        known = {parameter for group in strategy.optimizer.param_groups for parameter in group["params"]}
        strategy.optimizer.param_groups[0]["params"] += [p for p in self._slot.parameters() if p not in known]

    def before_update(self, strategy: Strategy, **kwargs: Any) -> None:
        assert self.optimizer is not None
        self.optimizer.step()
        self.optimizer.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {"optimizer": optimizer_state(self.optimizer, self._slot) if self.optimizer else {}}

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        if self.optimizer is not None:
            load_optimizer_state(self.optimizer, model_of(strategy).slot, state["optimizer"])

    def storage(self) -> int:
        """The adapters and the router are part of the model, and an optimiser's state counts for no method."""
        return 0


class TaskAdapters(SlotMethod):
    """Algorithm 1: a new adapter for each task, everything else frozen after the first, and a fitted router."""

    def __init__(self, bottleneck: int, lr: float | None, chunks: int | None, new_classes: bool, **rule: Any) -> None:
        require_range(1, chunks=chunks)
        super().__init__(bottleneck, lr)
        self.chunks = chunks
        self.new_classes = new_classes
        self.rule = rule
        self.is_told_the_task = rule["router"] == "oracle"
        self._unfitted: list[Any] = []
        """The data sets, a whole task's or its pieces so far, of the adapter that the router does not know yet."""
        self._provisional = False
        self._held = False

    def _rule(self, model: AdaptedModel) -> dict[str, Any]:
        return self.rule | {"chunks": 1 if model.one_row else self.chunks or model.chunks}

    def require_model(self, model: nn.Module) -> None:
        if self.new_classes and isinstance(model, AdaptedModel) and not model.classifies:
            raise InputError("new_classes adds to the logits of classes, and this scenario has none. Turn it off.")

    def caveats(self, benchmark: Any) -> list[str]:
        later = sum(map(len, list(benchmark.new_classes.values())[1:]))
        if self.new_classes or not later or not getattr(benchmark.model_class, "classifies", False):
            return []
        name = type(self).__name__
        return [
            f"later tasks bring {later:,} new classes, which the head cannot learn, since it is frozen after the first "
            f"task. They tend to score 0, and low forgetting then means nothing. {name}.new_classes = True, which "
            "is our addition and not the paper's, learns them"
        ]

    def bytes_needed(self, model: nn.Module, benchmark: Any) -> int:
        """The router's statistics of every task, as large as they are for samples that all differ."""
        if not isinstance(model, AdaptedModel):
            return 0
        size, length = self.rule["size"], self._rule(model)["chunks"] * model.width
        counts = [min(len(rows), size + 1) or size + 1 for rows in benchmark.rows["train"].values()]
        generator = torch.Generator().manual_seed(0)
        stand_ins = {count: torch.randn(count, length, generator=generator).double() for count in set(counts)}
        fitted = {count: ROUTERS[self.rule["router"]].fit(vectors, size) for count, vectors in stand_ins.items()}
        return sum(count_bytes(fitted[count], FLOAT) for count in counts)

    def _readout(self, strategy: Strategy) -> dict[str, Any]:
        """For the slot: its readouts' shape, as one sample shows it."""
        if not self.new_classes:
            return {}
        model = model_of(strategy)
        with evaluating(model), aside():
            x, _ = next(batches(strategy, strategy.experience.dataset.subset([0])))
            output = model.trained_part(model(x))
            parts = min(READOUT_PARTS, model.encode(x).values.shape[1])
        return {"readout": [0, output.shape[-1]] if model.dense else [parts, output.numel()]}

    def add_classes(self, model: nn.Module, widen: Callable[[Tensor, Tensor | float], Tensor]) -> None:
        if isinstance(model.slot, RoutedAdapters):
            model.slot.widen_readouts(widen)

    def after_train_dataset_adaptation(self, strategy: Strategy, **kwargs: Any) -> None:
        model = adapted_model(strategy, self)
        self.require_model(model)
        if require_free_slot(model, RoutedAdapters):
            rule = self._rule(model) | self._readout(strategy)
            model.slot = RoutedAdapters(width=model.width, bottleneck=self.bottleneck, **rule)
        slot = model_of(strategy).slot
        task = current_task(strategy, self)
        if starts_task(strategy) or not self._unfitted:
            if task is not strategy.experience:  # The user may have left out the last pieces of the task before.
                self._finish_task(strategy)
            self._unfitted = []
            if len(slot.adapters) == len(slot.signatures):  # Otherwise a checkpoint brought this task's adapter.
                slot.add_task(task_name(task))
            slot.train().requires_grad_(False)
            self._train(strategy, [parameter.requires_grad_() for parameter in slot.newest_parameters()])
        self._unfitted.append(strategy.experience.dataset)

    def before_training_epoch(self, strategy: Strategy, **kwargs: Any) -> None:
        if len(model_of(strategy).slot.adapters) > 1:
            freeze_shared(model_of(strategy))

    def after_training_epoch(self, strategy: Strategy, **kwargs: Any) -> None:
        # With eval_every, Avalanche's last evaluation of a task can come before after_training_exp.
        if strategy.clock.train_exp_epochs + 1 == strategy.train_epochs:
            self.after_training_exp(strategy, **kwargs)

    def after_training_exp(self, strategy: Strategy, num_workers: int = 0, **kwargs: Any) -> None:
        if ends_task(strategy):
            self._finish_task(strategy, num_workers)

    def _finish_task(self, strategy: Strategy, num_workers: int = 0) -> None:
        if self._unfitted:
            self._fit(strategy, self._unfitted, num_workers)
            self._unfitted = []

    def _fit(self, strategy: Strategy, datasets: Sequence[Any], num_workers: int = 0) -> None:
        """On the raw features of the task's training data: no adapter, no noise."""
        model = model_of(strategy)
        chunks = model.slot.arguments["chunks"]
        inputs = (x for dataset in datasets for x, _ in batches(strategy, dataset, num_workers))
        with evaluating(model):
            found = [model.encode(x).routing_vectors(chunks) for x in inputs]
        model.slot.fit_next(torch.cat(found).flatten(0, 1))

    def before_eval(self, strategy: Strategy, **kwargs: Any) -> None:
        """A task in training is routed by what has been seen of it, or else its adapter would never be scored."""
        self._held = False
        self._provisional = bool(self._unfitted and model_of(strategy).slot.signatures)
        if self._provisional:
            with aside():
                self._fit(strategy, self._unfitted)

    def after_eval(self, strategy: Strategy, **kwargs: Any) -> None:
        if isinstance(getattr(model_of(strategy), "slot", None), RoutedAdapters):
            model_of(strategy).slot.release()
        if self._provisional:
            model_of(strategy).slot.unfit_last()

    def refit(self, strategy: Strategy, stream: Iterable[Any]) -> None:
        """Give a trained model this plugin's router and mixture. The adapters stay as they are."""
        slot = model_of(strategy).slot
        experiences = {task_name(task): task for task in whole_tasks(stream).values()}
        slot.arguments |= self._rule(model_of(strategy))
        slot.signatures = nn.ModuleList()
        for task in slot.tasks:
            with aside(seed=0):  # Raw video is cropped at random: every router gets the same crops.
                self._fit(strategy, [experiences[task].dataset])

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        super().load_state_dict(state, strategy, stream)
        if len(getattr(model_of(strategy).slot, "adapters", ())) > 1:
            freeze_shared(model_of(strategy))
            model_of(strategy).slot.adapters[:-1].requires_grad_(False)
            model_of(strategy).slot.readouts[:-1].requires_grad_(False)

    def before_eval_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        slot = getattr(model_of(strategy), "slot", None)
        if isinstance(slot, RoutedAdapters):
            if not self._held:  # Only now, since a plugin may load other weights as the evaluation begins.
                slot.hold()
                self._held = True
            slot.true_task = task_name(strategy.experience) if self.is_told_the_task else None
            if self.rule["router"] == "random":
                slot.random = np.random.default_rng([len(slot.tasks), strategy.experience.current_experience])
