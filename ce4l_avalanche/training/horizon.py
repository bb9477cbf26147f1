"""Horizon: a ridge readout on fixed random features, in the manner of ACIL and RanPAC. See docs/methods.md."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..engine.strategy import Strategy, batches, experiences_in_training
from ..engine.tasks import current_task, ends_task, trains_on_a_piece
from ..errors import InputError, require_range
from ..models.base import AdaptedModel, evaluating, log_probabilities
from ..models.slots.ridge import RidgeReadout, Sums
from .adapters import freeze_shared, require_free_slot
from .base import Method, MethodStrategy, adapted_model

ROWS_AT_ONCE = 1024
MAX_SIZE = 16384


class HorizonPlugin(Method):
    """Reads each task once, adds it to running sums, and solves for the readout that joint training would find.

    It keeps no samples, is never told the task, and takes gradient steps only to adapt an encoder to task 1.

    :param size: the number of random features. The state is size x size numbers.
    :param chunks: how many means over time describe a clip, or a step's surroundings.
    :param reach: for segmentation, each of those means covers 2 x reach + 1 steps.
    :param penalty: the ridge penalty. By default the marginal likelihood chooses it.
    :param adapt_encoder: whether an encoder that has weights trains on task 1, before it freezes.
    """

    def __init__(
        self,
        size: int = 2048,
        chunks: int = 5,
        reach: int = 1,
        penalty: float | None = None,
        adapt_encoder: bool = False,
    ) -> None:
        require_range(2, MAX_SIZE, size=size)
        require_range(1, chunks=chunks)
        require_range(0, reach=reach)
        require_range(1e-3, penalty=penalty)
        super().__init__()
        self.size = size
        self.chunks = chunks
        self.reach = reach
        self.penalty = penalty
        self.adapt_encoder = adapt_encoder
        self.sums: Sums | None = None
        self._solved = True

    def require_model(self, model: nn.Module) -> None:
        if isinstance(model, AdaptedModel) and not model.solvable:
            raise InputError("Horizon cannot write text or find spans. For video and language, use AFD or ER.")

    def before_training_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        model = adapted_model(strategy, self)
        self.require_model(model)
        if not self._adapts(model):
            strategy.stop_training()

    def _adapts(self, model: AdaptedModel) -> bool:
        first = require_free_slot(model, RidgeReadout)
        return first and self.adapt_encoder and any(p.requires_grad for p in model.encoder.parameters())

    def after_training_exp(self, strategy: Strategy, num_workers: int = 0, **kwargs: Any) -> None:
        model = strategy.model
        experiences = experiences_in_training(strategy)
        if self._adapts(model) and trains_on_a_piece(strategy):  # Task 1 is read once the encoder is final.
            experiences = [current_task(strategy, self)]
            if not ends_task(strategy):
                return
        if not isinstance(model.slot, RidgeReadout):
            shape = {"size": self.size, "chunks": self.chunks, "reach": self.reach}
            model.slot = RidgeReadout(width=model.width, dense=model.dense, **shape).to(strategy.device)
        freeze_shared(model)
        waiting: list[tuple[Tensor, Tensor]] = []
        inputs = (batch for experience in experiences for batch in batches(strategy, experience.dataset, num_workers))
        with evaluating(model):
            for x, y in inputs:
                if sum(len(rows) for rows, _ in waiting) >= ROWS_AT_ONCE:
                    self._add(waiting)
                waiting.append(model.least_squares(model.slot.design(model.encode(x)), x, y))
            self._add(waiting)
        self._solved = False
        if ends_task(strategy):
            self._update(model)

    def after_training(self, strategy: Strategy, **kwargs: Any) -> None:
        self._update(strategy.model)

    def before_eval(self, strategy: Strategy, **kwargs: Any) -> None:
        self._update(strategy.model)

    def after_eval_forward(self, strategy: Strategy, **kwargs: Any) -> None:
        """On a user's own model the readout has only the classes met so far. The loss needs a score for the others."""
        output, y = strategy.mb_output, strategy.mb_y
        if self.sums is not None and isinstance(output, Tensor) and output.ndim == 2 and y.ndim == 1:
            unmet = 0 if y.is_floating_point() else max(0, int(y.max()) + 1 - output.shape[1])
            never = float(log_probabilities(torch.tensor(-torch.inf)))
            strategy.mb_output = F.pad(output, (0, unmet), value=never)

    def _update(self, model: AdaptedModel) -> None:
        """Solving costs far more than adding a piece, so it waits until the model is needed."""
        if self.sums is not None and not self._solved:
            model.slot.set_weights(self._solve(self.sums, model.dense))  # type: ignore[operator]
            self._solved = True

    def _solve(self, sums: Sums, dense: bool) -> Tensor:
        if self.penalty is not None:
            return sums.solve(self.penalty)[0]
        penalty, weights = sums.likeliest()
        if dense:  # Neighbouring steps share their input, and the likelihood takes each for new evidence.
            return sums.solve(penalty * self.chunks * (2 * self.reach + 1))[0]
        return weights

    def _add(self, waiting: list[tuple[Tensor, Tensor]]) -> None:
        """Several small batches at once, since each addition passes over the whole size x size matrix."""
        rows = torch.cat([rows for rows, _ in waiting])
        outputs = max(targets.shape[1] for _, targets in waiting)
        if self.sums is None:
            zeros = rows.new_zeros(rows.shape[1], rows.shape[1], dtype=torch.float64)
            self.sums = Sums(zeros, zeros[:, :0].clone())
        self.sums.add(rows, torch.cat([F.pad(targets, (0, outputs - targets.shape[1])) for _, targets in waiting]))
        waiting.clear()

    def add_classes(self, model: nn.Module, widen: Callable[[Tensor, Tensor | float], Tensor]) -> None:
        if self.sums is not None and isinstance(model.slot, RidgeReadout):
            self.sums.moments = widen(self.sums.moments, 0.0)
            model.slot.set_weights(widen(model.slot.weights, 0.0))

    def state_dict(self) -> dict[str, Any]:
        return {} if self.sums is None else dict(vars(self.sums))

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        if state:
            self.sums = Sums(**state | {name: state[name].to(strategy.device) for name in ("gram", "moments")})
            freeze_shared(strategy.model)


class Horizon(MethodStrategy):
    """`Naive` with `HorizonPlugin`. The named arguments are the plugin's, and `naive` are those of `Naive`."""

    def __init__(
        self,
        *,
        size: int = 2048,
        chunks: int = 5,
        reach: int = 1,
        penalty: float | None = None,
        adapt_encoder: bool = False,
        **naive: Any,
    ) -> None:
        method = HorizonPlugin(size, chunks, reach, penalty, adapt_encoder)
        super().__init__(method=method, **naive)
