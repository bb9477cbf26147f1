"""ER-ACE: replay with an asymmetric cross-entropy (Caccia et al., ICLR 2022)."""

from typing import Any

import torch
from torch import Tensor, nn

from ..engine.loading import BatchSource, datasets_of, draw_batches
from ..engine.strategy import Strategy, model_of
from ..engine.tasks import current_task, starts_task
from ..errors import InputError
from ..models.base import AdaptedModel
from .er import ERPlugin

ABSENT = -1e4


def among_their_own(logits: Tensor, targets: Tensor) -> Tensor:
    """`logits` [B, ..., K] in which only the classes in `targets` compete. Targets are indices, or multi-hot."""
    if targets.is_floating_point():
        return logits.masked_fill(~targets.flatten(0, -2).any(0), ABSENT)
    absent = (targets.reshape(-1, 1) != torch.arange(logits.shape[-1], device=logits.device)).all(0)
    # Filled once more, so that the absent classes stay constant for a loss on changes between steps.
    return logits.masked_fill(absent, ABSENT).log_softmax(-1).masked_fill(absent, ABSENT)


class ERACEPlugin(ERPlugin):
    """New samples compete only among the classes of their batch. As many again, from memory, compete among all.

    So that new classes meet the old ones, the memory holds the task in training too, as far as it has been seen.
    The first task trains as usual. Avalanche's `ER_ACE` has the same loss, but only for one class a sample.

    :param memory_ratio: the memory's size, as a share of all the stream's training samples.
    :param mem_size: a size in samples, in place of `memory_ratio`.
    """

    def __init__(self, memory_ratio: float = 0.2, mem_size: int | None = None) -> None:
        super().__init__(memory_ratio, 0.5, mem_size)
        self._arrived: list[Any] = []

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
        share = max(1, self.buffer.capacity // (len(old) + 1))
        dataset = strategy.experience.dataset
        if (room := share - sum(map(len, self._arrived))) > 0:
            # Not from torch's random state, so that a run that resumes in mid-task makes the same choice.
            generator = torch.Generator().manual_seed(current_task(strategy, self).current_experience)
            self._arrived.append(dataset.subset(torch.randperm(len(dataset), generator=generator)[:room].tolist()))
        kept = [task.subset(list(range(min(share, len(task))))) for task in old]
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
        if self._source is not None:
            new = len(output) // 2
            strategy.mb_output = torch.cat([among_their_own(output[:new], strategy.mb_y[:new]), output[new:]])

    def before_backward(self, strategy: Strategy, **kwargs: Any) -> None:
        """Metrics and other plugins get the model's own output."""
        strategy.mb_output = self._output
        del self._output
