"""ER-ACE: replay with an asymmetric cross-entropy (Caccia et al., ICLR 2022)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..engine.loading import BatchSource, datasets_of, draw_batches
from ..engine.strategy import Strategy, model_of
from ..engine.tasks import current_task, starts_task
from ..errors import InputError
from ..models.base import AdaptedModel, moved
from .er import ERPlugin

ABSENT = -1e4


def classes_in(targets: Tensor, classes: int) -> Tensor:
    """Whether each class [K] occurs among `targets`, which are indices, or multi-hot."""
    if targets.is_floating_point():
        return targets.flatten(0, -2).any(0)
    return (targets.reshape(-1, 1) == torch.arange(classes, device=targets.device)).any(0)


def without(logits: Tensor, absent: Tensor, targets: Tensor) -> Tensor:
    """`logits` [B, ..., K] in which the `absent` classes [K] do not compete."""
    if targets.is_floating_point():
        return logits.masked_fill(absent, ABSENT)
    # Filled once more, so that the absent classes stay constant for a loss on changes between steps.
    return logits.masked_fill(absent, ABSENT).log_softmax(-1).masked_fill(absent, ABSENT)


class ERACEPlugin(ERPlugin):
    """New samples do not compete with the old classes that their batch lacks. As many again, from memory, do.

    So that new classes meet the old ones, the memory holds the task in training too, as far as it has been seen.
    The first task trains as usual.

    From Caccia et al., ICLR 2022, with the loss of the authors' code. Our tasks share the memory equally.

    :param memory_ratio: the memory's size, as a share of all the stream's training samples.
    :param mem_size: a size in samples, in place of `memory_ratio`.
    :param mask_unseen: whether new samples do not compete with classes yet to come either. Avalanche's `ER_ACE` does
        that, and the authors' code does not.
    """

    def __init__(self, memory_ratio: float = 0.2, mem_size: int | None = None, mask_unseen: bool = False) -> None:
        super().__init__(memory_ratio, 0.5, mem_size)
        self.mask_unseen = mask_unseen
        self._arrived: list[Any] = []
        self._seen: Tensor | None = None
        """For each class, whether a batch has had it."""

    def require_model(self, model: nn.Module) -> None:
        if isinstance(model, AdaptedModel) and not model.classifies:
            raise InputError("ER-ACE masks the logits of classes, and this scenario has none. Use balanced_er.")

    def before_training_exp(self, strategy: Strategy, num_workers: int = 0, **kwargs: Any) -> None:
        self.require_model(model_of(strategy))
        super().before_training_exp(strategy, num_workers, **kwargs)
        if starts_task(strategy):
            self._arrived = []
        self._source = None
        self._options = num_workers, strategy.device.type == "cuda"

    def _gather(self, strategy: Strategy) -> None:
        """The old tasks make room. Pieces come shuffled, so a task's first samples are a random part of it."""
        old = self.buffer.datasets()
        if not self._arrived:
            equal = [max(1, self.buffer.capacity // (len(old) + 1))] * (len(old) + 1)
            self._places = self.buffer.places_with(current_task(strategy, self)) if self.buffer.budget else equal
        *of_old, share = self._places
        dataset = strategy.experience.dataset
        if (room := max(1, share) - sum(map(len, self._arrived))) > 0:
            # Not from torch's random state, so that a run that resumes in mid-task makes the same choice.
            generator = torch.Generator().manual_seed(current_task(strategy, self).current_experience)
            self._arrived.append(dataset.subset(torch.randperm(len(dataset), generator=generator)[:room].tolist()))
        kept = [task.subset(list(range(min(n, len(task))))) for task, n in zip(old, of_old, strict=True) if n]
        self._memory = [part.train() for part in (*kept, *self._arrived)]
        self._source = BatchSource([*datasets_of(self._loader), *self._memory], *self._options)

    def before_training_epoch(self, strategy: Strategy, **kwargs: Any) -> None:
        if not len(self.buffer):
            return
        if self._source is None:
            self._gather(strategy)
        assert self._source is not None
        start = sum(map(len, datasets_of(self._loader)))
        size = sum(map(len, self._memory))
        batches = draw_batches(self._loader)
        joined = [batch + (start + torch.randint(size, (len(batch),))).tolist() for batch in batches]
        strategy.dataloader = self._source.loader(joined)

    def after_forward(self, strategy: Strategy, **kwargs: Any) -> None:
        self._output = output = strategy.mb_output
        new = len(output) if self._source is None else len(output) // 2
        present = classes_in(strategy.mb_y[:new], output.shape[-1])
        seen = present if self._seen is None else F.pad(self._seen, (0, len(present) - len(self._seen)))
        self._seen = seen | present
        if self._source is not None:
            absent = ~present if self.mask_unseen else ~present & seen
            strategy.mb_output = torch.cat([without(output[:new], absent, strategy.mb_y), output[new:]])

    def before_backward(self, strategy: Strategy, **kwargs: Any) -> None:
        """Metrics and other plugins get the model's own output."""
        strategy.mb_output = self._output
        del self._output

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"seen": self._seen}

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        super().load_state_dict(state, strategy, stream)
        self._seen = moved(state.get("seen"), strategy.device)
