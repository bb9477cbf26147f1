"""L2P+: learning to prompt (Wang et al., 2022) with adapters in place of prompts."""

from collections.abc import Sequence
from typing import Any

from ..engine.arithmetic import adam_step_unless
from ..engine.strategy import Strategy, model_of, spans_several_gpus
from ..engine.tasks import all_tasks, current_task
from ..errors import InputError, require_range
from ..models.slots.adapters import AdapterPool
from .adapters import SlotMethod, require_free_slot
from .base import MethodStrategy, adapted_model


class L2PPlugin(SlotMethod):
    """A pool of adapters with learned keys. Nothing freezes.

    :param top_k: how many adapters a sample uses.
    :param key_weight: the weight of the loss that pulls the chosen keys towards their queries.
    :param pool_size: the default is one adapter for each task of the stream.
    :param bottleneck: the channels inside an adapter.
    :param lr: of the adapters' own Adam. The default is the main optimiser's.
    """

    def __init__(
        self,
        top_k: int = 2,
        key_weight: float = 0.5,
        pool_size: int | None = None,
        bottleneck: int = 64,
        lr: float | None = None,
    ) -> None:
        require_range(1, top_k=top_k, pool_size=pool_size)
        require_range(0, key_weight=key_weight)
        super().__init__(bottleneck, lr)
        self.top_k = top_k
        self.key_weight = key_weight
        self.pool_size = pool_size

    def after_train_dataset_adaptation(self, strategy: Strategy, **kwargs: Any) -> None:
        model = adapted_model(strategy, self)
        if spans_several_gpus(strategy):
            raise InputError("L2P+ keeps counts in the model, which DataParallel's copies lose. Give it one GPU.")
        if require_free_slot(model, AdapterPool):
            size = self.pool_size or len(all_tasks(current_task(strategy, self)))
            model.slot = AdapterPool(width=model.width, bottleneck=self.bottleneck, size=size, top_k=self.top_k)
        if self.optimizer is None:
            self._train(strategy, model.slot.parameters())

    def before_backward(self, strategy: Strategy, **kwargs: Any) -> None:
        strategy.loss += self.key_weight * model_of(strategy).slot.key_loss
        model_of(strategy).slot.key_loss = None

    def before_update(self, strategy: Strategy, **kwargs: Any) -> None:
        """An adapter that no sample chose must rest. On a GPU it has a gradient of 0, on which Adam would move it."""
        slot = model_of(strategy).slot
        if not slot.keys.is_cpu:
            assert self.optimizer is not None
            idle = (slot.route.weights.sum(0) == 0).float()
            for adapter, skip in zip(slot.adapters, idle, strict=True):
                adam_step_unless(skip, self.optimizer, list(adapter.parameters()))
        super().before_update(strategy, **kwargs)

    def after_training_epoch(self, strategy: Strategy, **kwargs: Any) -> None:
        model_of(strategy).slot.end_epoch()

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        if isinstance(model_of(strategy).slot, AdapterPool):
            self._train(strategy, model_of(strategy).slot.parameters())
        super().load_state_dict(state, strategy, stream)


class L2P(MethodStrategy, of=L2PPlugin):
    """`Naive` with `L2PPlugin`. It takes the plugin's arguments by name, and as `naive` those of `Naive`."""
