"""Horizon: a readout in closed form on fixed random features, in the manner of ACIL and RanPAC. See docs/methods.md."""

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

from torch import Tensor, nn

from ..engine.strategy import Strategy, experiences_in_training
from ..engine.tasks import whole_task, whole_tasks
from ..errors import InputError, require_choice, require_range
from ..models.base import AdaptedModel
from ..models.slots.prototypes import NEVER
from ..models.slots.ridge import CosineReadout, RidgeReadout, Sums
from ..roles import Processing
from .base import Budget, MethodStrategy
from .bridge import Bridge, bridge_bytes, has_pairs
from .random_features import MAX_SIZE, RandomFeatures, Seed
from .state import DOUBLE, FLOAT
from .symmetric import triangle_bytes


class HorizonPlugin(RandomFeatures):
    """Reads each task once, adds it to running sums, and solves for the readout that joint training would find.

    It keeps no samples, is never told the task, and takes gradient steps only to adapt an encoder to task 1.

    Ridge regression is W = (G + lambda I)^-1 B. The marginal likelihood chooses lambda, going up through 0.03, 0.3,
    ..., 300 until it falls. The targets are one-hot or multi-hot labels. In skill, the row is the difference of two
    clips' phi, and the target +1 or -1. In association, the row is a clip's embedding, and the target a fixed random
    code of its narration's words.

    The cosine readout:

    1. From the sums, take each class's mean of phi, and the scatter S within the classes.
    2. Subtract a centre from the means and from the clip's phi. It is the mean of the classes' means, in which a class
       of n samples has the weight n / (n + 20).
    3. Whiten both by S + lambda I.
    4. A class's logit is 22 times the cosine between the two.

    In segmentation, a step is described by the means over the steps -21..-9, -8..-2, -1..1, 2..8 and 9..21 around it.
    Each row then takes part in 43 descriptions, so lambda is multiplied by 43, up to `max_penalty`: a larger one
    shrinks the estimates until the decoder ignores them. Under `ByClass`, no task shows how its classes lead to another
    task's, so the decoding depends on how the classes are grouped.

    The bridge pairs the n-th segment of a label in one view with the n-th in another view of its take. In segmentation,
    steps pair up where their labels agree. Then:

    1. From the pairs, keep the sums for a linear map from one view's rows to the other's.
    2. For each view of each task, keep the classes' means and one covariance.
    3. Where a task lacks a view, draw 128 made-up clips of each class from the view that it has.
    4. Map them to the missing view, by a blend of ridge regression and the best rotation. Add noise as large as the
       map's errors.
    5. Solve as if these were training clips.

    Those sums are a matrix of (2 x width)² for each pair of views, and more than 4 GiB is refused.

    :param size: the number of random features. The state is a symmetric matrix of size x size.
    :param chunks: how many means over time describe a clip, or a step's surroundings.
    :param reach: for segmentation, the middle one of those means covers 2 x reach + 1 steps.
    :param penalty: the ridge penalty. By default the marginal likelihood chooses it.
    :param adapt_encoder: whether the encoder trains on task 1, before it freezes. A frozen backbone gets LoRA.
    :param growth: for segmentation, each mean further out covers about this many times as many steps.
    :param centre: for segmentation, the share of each video's mean feature that is subtracted. If the scenario
        centres the videos, its share holds instead.
    :param viterbi: for segmentation, decode with the counts of which class followed which.
    :param bridge: under `later_views`, teach the views that a task lacks through a map learned from paired clips.
    :param seed: of the random features. The default is the benchmark's, or else 0.
    :param max_classes: under `Run.memory`, which then chooses the `size`, the classes that it leaves room for.
    :param readout: the whitened "cosine" to each class's mean, which needs one class for each clip, or "ridge"
        regression. "auto" is the first in recognition without a bridge, and otherwise the second.
    :param max_penalty: for segmentation, the most to which the likelihood's penalty is raised. None sets no limit.
    """

    slot = RidgeReadout

    def __init__(
        self,
        size: int = 2048,
        chunks: int = 5,
        reach: int = 1,
        penalty: float | None = None,
        adapt_encoder: bool = False,
        growth: int = 2,
        centre: Processing[float] = 0.9,
        viterbi: Processing[bool] = True,
        bridge: bool = True,
        seed: Seed = None,
        max_classes: int = 128,
        readout: Literal["auto", "cosine", "ridge"] = "auto",
        max_penalty: float | None = 3.0,
    ) -> None:
        require_choice("readout", readout, ("auto", "cosine", "ridge"))
        require_range(0, max_penalty=max_penalty)
        require_range(2, MAX_SIZE, size=size)
        require_range(1e-3, penalty=penalty)
        require_range(0, 1, centre=centre)
        super().__init__(size, seed, max_classes, chunks, reach, growth, adapt_encoder)
        self.penalty = penalty
        self.centre = centre
        self.viterbi = viterbi
        self.bridge = bridge
        self.readout = readout
        self.max_penalty = max_penalty
        self._by_cosine = False
        self._has_bridge = False
        self._bridge = Bridge({}, [])

    def caveats(self, benchmark: Any) -> list[str]:
        tasks = whole_tasks(benchmark.train_stream).values()
        if not self.bridge or not benchmark.design.later_views or benchmark.earlier or any(map(has_pairs, tasks)):
            return []
        return [
            "Horizon's bridge has no clips that are paired across views, so it cannot teach the views that later tasks "
            "lack. It needs an early task that is trained on two views. Recognition and segmentation then pair the "
            "videos that share a value in a take column of videos.csv"
        ]

    def require_model(self, model: nn.Module) -> None:
        super().require_model(model)
        if self.readout == "cosine" and isinstance(model, AdaptedModel) and not model.one_class:
            raise InputError(
                "Horizon's cosine needs one class for each clip, as in recognition. Use the readout 'ridge'."
            )

    def _slot_class(self, model: AdaptedModel) -> type[RidgeReadout]:
        suits_cosine = model.one_class and not self._has_bridge
        return CosineReadout if self.readout == "cosine" or (self.readout == "auto" and suits_cosine) else RidgeReadout

    def _look_at(self, benchmark: Any) -> None:
        """A user's own benchmark has no design."""
        self._has_bridge = self.bridge and hasattr(benchmark, "design") and bool(benchmark.design.later_views)

    def fill(self, budget: Budget, model: Any, benchmark: Any) -> dict[str, Any]:
        self._look_at(benchmark)
        return super().fill(budget, model, benchmark)

    def before_training_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        self._look_at(getattr(whole_task(strategy.experience), "benchmark", None))
        super().before_training_exp(strategy, **kwargs)

    def _decodes(self, model: Any) -> bool:
        return self.viterbi or super()._decodes(model)

    def why_not_exact(self, in_any_order: bool) -> str | None:
        is_bridged = in_any_order and self._bridge.groups
        return "Horizon's bridge has sums over pairs of views, which belong to whole tasks" if is_bridged else None

    def _bytes_at(self, size: int, targets: int, model: Any) -> int:
        of_cosine = triangle_bytes(size) // 2 + FLOAT * size + (DOUBLE + FLOAT) * targets
        return super()._bytes_at(size, targets, model) + of_cosine * (self._slot_class(model) is CosineReadout)

    def read(self, model: AdaptedModel, source: Iterable[tuple[Any, Any]], turn: int = 0, turns: int = 1) -> None:
        self._by_cosine = isinstance(model.slot, CosineReadout)
        super().read(model, source, turn, turns)

    def bytes_needed(self, model: Any, benchmark: Any) -> int:
        """For the counts that Viterbi decoding needs, and for the bridge."""
        needed = DOUBLE * self.max_classes * (self.max_classes + 1) if self.viterbi and model.dense else 0
        if self.bridge and benchmark.design.later_views:
            needed += bridge_bytes(benchmark.task_views.values(), model.width, self._chunks(model), self.max_classes)
        return needed

    def _slot_arguments(self, model: AdaptedModel) -> dict[str, Any]:
        ordered = getattr(model, "classes", 0) if self.viterbi and model.dense else 0
        centre = 0.0 if model.dense and getattr(model, "centre", False) else self.centre
        features = {"size": self.size, "seed": self._seed_in_use}
        return features | {"centre": centre, "ordered": ordered, "centres_lineups": False}

    def _add(self, rows: Tensor, targets: Tensor) -> None:
        self.sums = self.sums or Sums.like(rows, with_totals=self._by_cosine)
        self.sums.add(rows, targets)

    def _see_labels(self, slot: RidgeReadout, y: Tensor) -> None:
        if slot.order is not None:
            slot.order.count(y)

    def _end_task(self, strategy: Strategy) -> None:
        assert self.sums is not None
        for task in whole_tasks(experiences_in_training(strategy)).values():
            if self.bridge and hasattr(task, "pair_names") and (self._bridge.pairs or any(task.pair_names)):
                self._bridge.add(strategy, task, self.sums.moments.shape[1])

    def _solve(self, slot: RidgeReadout) -> None:
        assert self.sums is not None
        penalty, weights = self.sums.likeliest() if self.penalty is None else (self.penalty, None)
        if self.penalty is None and slot.arguments["dense"]:
            # Neighbouring steps share their input, and the likelihood takes each for new evidence. But a large
            # penalty shrinks the estimates until the decoder no longer heeds them.
            raised = penalty * slot.span
            penalty, weights = max(penalty, raised if self.max_penalty is None else min(raised, self.max_penalty)), None
        taught = self._with_lessons(self.sums, slot)
        if isinstance(slot, CosineReadout):
            slot.fit(taught, penalty)
            return
        if weights is None or taught is not self.sums:
            weights, _ = taught.solve(penalty)
        slot.set_weights(weights)

    def _with_lessons(self, sums: Sums, slot: RidgeReadout) -> Sums:
        """The lessons go into a copy, since more pairs would change them."""
        taught = sums
        for described, label, weight in self._bridge.lessons():
            taught = copy.deepcopy(sums) if taught is sums else taught
            targets = described.new_zeros(len(described), label + 1)
            targets[:, label] = 1
            taught.add(weight**0.5 * slot.lift(described), weight**0.5 * targets)
        return taught

    def add_classes(self, model: nn.Module, widen: Callable[[Tensor, Tensor | float], Tensor]) -> None:
        slot = model.slot
        if self.sums is None or not isinstance(slot, RidgeReadout):
            return
        super().add_classes(model, widen)
        self._bridge.add_classes(widen)
        if slot.order is not None:
            slot.order.move_classes(widen)
            slot.arguments["ordered"] = len(slot.order.steps)
        if self.sums.totals is not None and isinstance(slot, CosineReadout):
            self.sums.totals = widen(self.sums.totals, 0.0)
            slot.bias = widen(slot.bias, NEVER)

    def _state(self, symmetric: Callable[[Tensor], Any]) -> dict[str, Any]:
        return super()._state(symmetric) | ({"bridge": self._bridge.state(symmetric)} if self._bridge.groups else {})

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        if state:
            sums = self._restored(state, strategy)
            self._bridge = Bridge(**sums.pop("bridge", {"pairs": {}, "groups": []}))
            self.sums = Sums(**sums)


class Horizon(MethodStrategy, of=HorizonPlugin):
    """`Naive` with `HorizonPlugin`. It takes the plugin's arguments by name, and as `naive` those of `Naive`."""
