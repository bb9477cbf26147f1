"""The common part of Horizon and RanPAC: running sums of random features, as many as a budget has room for."""

import math
from collections.abc import Callable
from typing import Annotated, Any, Self

from torch import Tensor, nn

from ..engine.strategy import Strategy
from ..engine.tasks import whole_task
from ..errors import InputError, require_range
from ..models.slots.ridge import Sums
from ..roles import Role
from ..sizes import exact_size, rough_size
from .base import Budget
from .readout import ReadoutMethod
from .state import DOUBLE, FLOAT
from .symmetric import triangle_bytes

MAX_SIZE = 16384
Seed = Annotated[int | None, Role.REPEAT]


class RandomFeatures(ReadoutMethod):
    def __init__(self, size: int, seed: int | None, max_classes: int, *description: Any) -> None:
        require_range(0, 2**32 - 1, seed=seed)
        require_range(1, max_classes=max_classes)
        super().__init__(*description)
        self.size = size
        self.seed = seed
        self.max_classes = max_classes
        self.sums: Sums | None = None

    def before_training_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        super().before_training_exp(strategy, **kwargs)
        benchmark = getattr(whole_task(strategy.experience), "benchmark", None)
        self._seed_in_use = (getattr(benchmark, "seed", None) or 0) if self.seed is None else self.seed

    def _bytes_at(self, size: int, targets: int, model: Any) -> int:
        """The sums, and the weights that are solved from them."""
        return triangle_bytes(size) + (DOUBLE + FLOAT) * size * targets

    def _clear(self) -> None:
        self.sums = None

    def class_sums(self) -> Tensor:
        assert self.sums is not None
        return self.sums.moments

    def combine(self, other: Self, sign: int) -> None:
        assert self.sums is not None and other.sums is not None
        self.sums.combine(other.sums, sign)

    def fill(self, budget: Budget, model: Any, benchmark: Any) -> dict[str, Any]:
        """The largest even size that has room for `max_classes`. The data has no say, so that runs can be added."""
        if budget.memory is None:
            return {}
        targets = model.targets_for(self.max_classes)
        if model.targets_for(benchmark.n_outputs) > targets:
            raise InputError(
                f"Under a budget, {self._name} leaves room for {self.max_classes:,} classes, and this data has "
                f"{benchmark.n_outputs:,}. Raise {type(self).__name__}.max_classes."
            )
        sizes = range(2, min(MAX_SIZE, math.isqrt(budget.memory)) + 1, 2)
        fitting = [size for size in sizes if self._bytes_at(size, targets, model) <= budget.memory]
        if not fitting:
            needed, left = rough_size(self._bytes_at(2, targets, model)), exact_size(budget.memory)
            raise InputError(f"{self._name} needs at least {needed} for its sums, and has {left}. Raise Run.memory.")
        self.size = fitting[-1]
        return {"size": self.size}

    def add_classes(self, model: nn.Module, widen: Callable[[Tensor, Tensor | float], Tensor]) -> None:
        if self.sums is not None and isinstance(model.slot, self.slot):
            self.sums.moments = widen(self.sums.moments, 0.0)
            model.slot.set_weights(widen(model.slot.weights, 0.0))

    def _state(self, symmetric: Callable[[Tensor], Any]) -> dict[str, Any]:
        if self.sums is None:
            return {}
        return {name: v for name, v in vars(self.sums).items() if v is not None} | {"gram": symmetric(self.sums.gram)}
