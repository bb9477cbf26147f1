"""The common part of the methods that read each task once, and solve for a readout in place of the head."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..engine.processes import from_each
from ..engine.strategy import Strategy, batches, experiences_in_training, model_of
from ..engine.tasks import current_task, ends_task, trains_on_a_piece
from ..errors import InputError, require_range
from ..models.base import AdaptedModel, Features, evaluating, log_probabilities, moved
from ..models.slots.prototypes import NEVER
from ..models.slots.readout import Readout
from ..models.team import TEAM, alone
from .adapters import freeze_shared, require_free_slot
from .base import Method, adapted_model
from .lora import make_adaptable
from .state import count_bytes, count_numbers
from .symmetric import folded, unfolded

ROWS_AT_ONCE = 1024
MAX_BYTES = 4 * 2**30


def require_room(doubles: int, whose: str, cure: str) -> None:
    if 8 * doubles > MAX_BYTES:
        size, limit = 8 * doubles / 2**30, MAX_BYTES // 2**30
        raise InputError(f"{whose} would take {size:,.1f} GiB, and the limit is {limit}. {cure}")


def _regression(model: Any, x: Any, y: Any) -> Iterator[tuple[Tensor, Tensor]]:
    """A batch's phi and targets. A long video comes in parts."""
    features = model.encode(x)
    if not model.dense:
        yield model.least_squares(model.slot.design(features), x, y)
        return
    for video, length, labels in zip(features.values, features.lengths or [None] * len(y), y, strict=True):
        for steps, described in model.slot.in_parts(video[:length].float()):
            yield model.least_squares(Features(model.slot.lift(described)[None]), x, labels[None, steps])


class ReadoutMethod(Method):
    """A subclass names its `slot`, and writes `_slot_arguments`, `_add`, `_solve` and `_state`."""

    slot: ClassVar[type[Readout]]
    needs_classes: ClassVar[bool] = False

    def __init__(self, chunks: int, reach: int, growth: int, adapt_encoder: bool) -> None:
        require_range(1, chunks=chunks, growth=growth)
        require_range(0, reach=reach)
        super().__init__()
        self.chunks = chunks
        self.reach = reach
        self.growth = growth
        self.adapt_encoder = adapt_encoder
        self.takes_steps = adapt_encoder
        self._solved = True

    @property
    def _name(self) -> str:
        return type(self).__name__.removesuffix("Plugin")

    def _chunks(self, model: AdaptedModel) -> int:
        return 1 if model.one_row else self.chunks

    def _slot_arguments(self, model: AdaptedModel) -> dict[str, Any]:
        raise NotImplementedError

    def _add(self, rows: Tensor, targets: Tensor) -> None:
        """Take in the slot's phi [N, size] and the targets [N, outputs]. Later targets may have more outputs."""
        raise NotImplementedError

    def _solve(self, slot: Any) -> None:
        """Give the slot the readout of all that has been added."""
        raise NotImplementedError

    def _state(self, symmetric: Callable[[Tensor], Any]) -> dict[str, Any]:
        """All that it keeps, with each symmetric matrix passed through `symmetric`."""
        raise NotImplementedError

    def _clear(self) -> None:
        """Drop the sums."""
        raise NotImplementedError

    def _slot_class(self, model: AdaptedModel) -> type[Readout]:
        return self.slot

    def _decodes(self, model: Any) -> bool:
        return model.order is not None

    def class_sums(self) -> Tensor:
        """[size, outputs]: the sum of each class's phi."""
        raise NotImplementedError

    def combine(self, other: Self, sign: int) -> None:
        """Add the sums of the `other`, which has the same classes, or with the `sign` -1 take them away."""
        raise NotImplementedError

    def why_not_exact(self, in_any_order: bool) -> str | None:
        """Why more samples, or samples `in_any_order`, cannot simply be added to its sums. None if they can."""
        return None

    def _see_labels(self, slot: Any, y: Tensor) -> None:
        """Each batch's targets, in their own shape."""

    def _end_task(self, strategy: Strategy) -> None:
        """The task's last rows have been added."""

    def require_model(self, model: nn.Module) -> None:
        if not isinstance(model, AdaptedModel):
            return
        if not model.solvable:
            raise InputError(f"{self._name} cannot write text or find spans. For video and language, use AFD or ER.")
        if self.needs_classes and not model.classifies:
            raise InputError(f"{self._name} keeps a mean for each class, and this scenario has none. Use Horizon.")

    def before_training_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        model = adapted_model(strategy, self)
        self.require_model(model)
        if self.adapt_encoder and require_free_slot(model, self._slot_class(model)):
            make_adaptable(strategy)
        if not self._adapts(model):
            strategy.stop_training()

    def _adapts(self, model: AdaptedModel) -> bool:
        first = require_free_slot(model, self._slot_class(model))
        return first and self.adapt_encoder and any(p.requires_grad for p in model.encoder.parameters())

    def after_training_exp(self, strategy: Strategy, num_workers: int = 0, **kwargs: Any) -> None:
        model = model_of(strategy)
        experiences = experiences_in_training(strategy)
        if self._adapts(model) and trains_on_a_piece(strategy):  # Task 1 is read once the encoder is final.
            experiences = [current_task(strategy, self)]
            if not ends_task(strategy):
                return
        if not isinstance(model.slot, self.slot):
            description = {"chunks": self._chunks(model), "reach": self.reach, "growth": self.growth}
            description |= self._of_steps(model) | self._slot_arguments(model)
            slot = self._slot_class(model)(width=model.width, dense=model.dense, **description)
            model.slot = slot.to(strategy.device)
        freeze_shared(model)
        with evaluating(model):
            every = (batches(strategy, experience.dataset, num_workers) for experience in experiences)
            source = (batch for of_experience in every for batch in of_experience)
            if TEAM.size == 1 or trains_on_a_piece(strategy) or self.why_not_exact(in_any_order=True):
                self.read(model, source)
            else:
                self._read_in_turns(strategy, source)
            if ends_task(strategy):
                self._end_task(strategy)
                self.update(model)

    def _of_steps(self, model: Any) -> dict[str, Any]:
        """For the windows of a model that labels every step."""
        found = {"coarseness": model.coarseness} if getattr(model, "coarseness", 1) != 1 else {}
        if getattr(model, "lookahead", None) is not None:
            found["ahead"] = model.lookahead - model.lag(self._decodes(model))
        return found

    def read(self, model: AdaptedModel, source: Iterable[tuple[Any, Any]], turn: int = 0, turns: int = 1) -> None:
        """Add batches (x, y) to the sums: of each so many `turns`, that of one `turn`. `update` then solves."""
        self._solved = False
        waiting: list[tuple[Tensor, Tensor]] = []
        for number, (x, y) in enumerate(source):
            for part in _regression(model, x, y) if number % turns == turn else ():
                if sum(len(rows) for rows, _ in waiting) >= ROWS_AT_ONCE:
                    self._add_together(waiting)
                waiting.append(part)
            self._see_labels(model.slot, y)
        if waiting:
            self._add_together(waiting)

    def _read_in_turns(self, strategy: Strategy, source: Iterable[tuple[Any, Any]]) -> None:
        """Each process sums batches of its own, and the first also has the earlier tasks. Then all add all."""
        turn, turns = TEAM.rank, TEAM.size
        if turn:
            self._clear()
        with alone():
            self.read(model_of(strategy), source, turn, turns)
        for number, state in enumerate(filter(None, from_each(moved(self.state_dict(), "cpu")))):
            part = copy.copy(self) if number else self
            part.load_state_dict(state, strategy, ())
            if number:
                self.combine(part, 1)

    def _add_together(self, waiting: list[tuple[Tensor, Tensor]]) -> None:
        """Several small batches at once, since each addition passes over a large matrix."""
        outputs = max(targets.shape[1] for _, targets in waiting)
        targets = [F.pad(targets, (0, outputs - targets.shape[1])) for _, targets in waiting]
        self._add(torch.cat([rows for rows, _ in waiting]), torch.cat(targets))
        waiting.clear()

    def after_training(self, strategy: Strategy, **kwargs: Any) -> None:
        self.update(model_of(strategy))

    def before_eval(self, strategy: Strategy, **kwargs: Any) -> None:
        self.update(model_of(strategy))

    def update(self, model: AdaptedModel, anyway: bool = False) -> None:
        """Solving costs far more than adding a piece, so it waits until the model is needed."""
        if anyway or not self._solved:
            self._solve(model.slot)
            self._solved = True

    def after_eval_forward(self, strategy: Strategy, **kwargs: Any) -> None:
        """On a user's own model the readout has only the classes met so far. The loss needs a score for the others."""
        output, y = strategy.mb_output, strategy.mb_y
        slot = getattr(model_of(strategy), "slot", None)
        if isinstance(slot, self.slot) and isinstance(output, Tensor) and output.ndim == 2 and y.ndim == 1:
            unmet = 0 if y.is_floating_point() else max(0, int(y.max()) + 1 - output.shape[1])
            never = NEVER if slot.gives_logits else float(log_probabilities(torch.tensor(-torch.inf)))
            strategy.mb_output = F.pad(output, (0, unmet), value=never)

    def state_dict(self) -> dict[str, Any]:
        return self._state(folded)

    def storage(self) -> int:
        """The numbers of whole matrices, as published tables count them."""
        return count_numbers(self._state(lambda whole: whole))

    def storage_bytes(self) -> int:
        return count_bytes(self.state_dict())

    def _restored(self, state: dict[str, Any], strategy: Strategy) -> dict[str, Any]:
        """For `load_state_dict`: the state on the strategy's device, and the model frozen as it was."""
        freeze_shared(model_of(strategy))
        return moved(unfolded(state), strategy.device)
