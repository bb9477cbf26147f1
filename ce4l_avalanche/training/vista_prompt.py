"""VISTA-Prompt: VISTA's router over prompts in the backbone (Yan et al., arXiv 2609.23492, Table 31)."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..engine.randomness import aside
from ..engine.strategy import Strategy, batches, experiences_in_training, model_of
from ..engine.tasks import ends_task
from ..errors import InputError, require_range
from ..models.base import moved
from ..models.heads import LinearProbe
from ..models.slots.routers import residual, subspace_from_sums
from .inside import Boundaries, PromptMethod, Prompts, require_prompt_settings
from .state import DOUBLE
from .symmetric import folded, triangle_bytes, unfolded


class RoutedPrompts(Prompts):
    """Each part has an expert's `prompt`, its subspace (`weights`, `basis`), and any averaged `heads`."""

    def new_part(self) -> dict[str, Tensor]:
        first = self.uniform(1, len(self.arguments["blocks"]), self.arguments["length"])
        return {"prompt": self.every("prompt").mean(0, keepdim=True) if self.parts else first}

    def _grow(self) -> None:
        super()._grow()
        width, part = self.arguments["width"], self.parts[-1]
        part.register_buffer("weights", torch.ones(width))
        part.register_buffer("basis", torch.zeros(width, self.arguments["rank"] + 1))
        part.register_buffer(
            "heads", torch.zeros(len(self.arguments["averages"]), width + 1, self.arguments["classes"])
        )

    def choose(self, query: Tensor) -> dict[int, Tensor]:
        if self.training:
            self._chosen = torch.full((len(query),), len(self.parts) - 1, device=query.device)
        else:
            residuals = [residual(dict(part.named_buffers()), query) for part in self.parts]
            self._chosen = torch.stack(residuals, 1).argmin(1)
        return dict(zip(self.arguments["blocks"], self.every("prompt")[self._chosen].unbind(1), strict=True))

    def after_head(self, logits: Tensor, features: Tensor) -> Tensor:
        if self.training or not self.arguments["averages"]:
            return logits
        heads = torch.stack([part.get_buffer("heads") for part in self.parts])[self._chosen]
        averaged = torch.einsum("bw,bhwk->bhk", F.pad(features.mean(1), (0, 1), value=1), heads)
        return torch.cat([logits[:, None], averaged], 1).log_softmax(-1).amax(1)


def _as_matrix(head: LinearProbe) -> Tensor:
    """[width + 1, classes], with the bias last."""
    return torch.cat([head.last.weight.T, head.last.bias[None]]).detach()


class VISTAPromptPlugin(PromptMethod):
    """An expert for each task, which starts as the mean of the earlier ones. The shared head never freezes.

    A test sample gets the one expert whose whitened subspace explains its query best.

    :param length: the tokens of an expert in each of its blocks.
    :param blocks: those that get a prompt, counted from 0.
    :param rank: the principal directions that the router keeps for each expert.
    :param start: the first expert starts uniformly in this range.
    :param averages: the decays of moving averages of a linear head, for each expert, such as (0.9, 0.99). A class
        then gets the highest of the probabilities that those and the head give it.
    :param boundaries: where a new expert begins: with the stream's "tasks", or in an online stream at "even" distances.
    """

    prompts = RoutedPrompts

    def __init__(
        self,
        length: int = 20,
        blocks: Sequence[int] = (0, 1, 2, 3, 4),
        rank: int = 32,
        start: Sequence[float] = (0, 1),
        averages: Sequence[float] = (),
        boundaries: Boundaries = "tasks",
    ) -> None:
        require_range(1, rank=rank)
        require_prompt_settings(start, blocks=blocks)
        for decay in averages:
            require_range(0, 1, averages=decay)
        super().__init__(length, blocks, boundaries)
        self.rank = rank
        self.start = list(start)
        self.averages = list(averages)
        self._sums: dict[str, Any] = {}
        """The `count`, `total` and `products` of the newest expert's queries."""

    def _arguments(self, model: Any) -> dict[str, Any]:
        return {"rank": self.rank, "start": self.start, "averages": self.averages, "classes": model.outputs}

    def require_model(self, model: Any) -> None:
        super().require_model(model)
        if self.averages and type(model.head) is not LinearProbe:
            raise InputError("VISTAPromptPlugin.averages needs the head LinearProbe. Use that, or leave it out.")

    def _before_new_task(self, strategy: Strategy) -> None:
        self._fit(strategy)
        self._sums = {}

    def before_training_exp(self, strategy: Strategy, num_workers: int = 0, **kwargs: Any) -> None:
        """Training changes no query, so they are read first: each once, and without augmentation."""
        model = model_of(strategy)
        if not self._sums:
            model.encoder.inside.parts[-1].heads[:] = _as_matrix(model.head) if self.averages else 0
        with aside():
            for experience in experiences_in_training(strategy):
                for x, _ in batches(strategy, experience.dataset, num_workers):
                    queries = model.encoder.query(x).double()
                    sums = {"count": len(queries), "total": queries.sum(0), "products": queries.T @ queries}
                    self._sums = {name: self._sums.get(name, 0) + value for name, value in sums.items()}

    def after_update(self, strategy: Strategy, **kwargs: Any) -> None:
        model = model_of(strategy)
        for average, decay in zip(model.encoder.inside.parts[-1].heads, self.averages, strict=True):
            average.lerp_(_as_matrix(model.head), 1 - decay)

    def _fit(self, strategy: Strategy) -> None:
        if self._sums:
            fitted = subspace_from_sums(**self._sums, rank=self.rank)
            part = model_of(strategy).encoder.inside.parts[-1]
            part.weights[:] = fitted["weights"]
            part.basis[:] = F.pad(fitted["basis"], (0, self.rank + 1 - fitted["basis"].shape[1]))

    def after_training_exp(self, strategy: Strategy, **kwargs: Any) -> None:
        if ends_task(strategy):
            self._fit(strategy)

    def before_eval(self, strategy: Strategy, **kwargs: Any) -> None:
        self._fit(strategy)

    def add_classes(self, model: Any, widen: Callable[[Tensor, Tensor | float], Tensor]) -> None:
        model.encoder.inside.arguments["classes"] = model.outputs
        for part in model.encoder.inside.parts:
            part.heads = widen(part.heads, part.heads.mean(-1, keepdim=True))

    def bytes_needed(self, model: nn.Module, benchmark: Any) -> int:
        width: Any = model.width
        return triangle_bytes(width) + DOUBLE * width

    def state_dict(self) -> dict[str, Any]:
        return self._sums and self._sums | {"products": folded(self._sums["products"])}

    def load_state_dict(self, state: dict[str, Any], strategy: Strategy, stream: Sequence[Any]) -> None:
        super().load_state_dict(state, strategy, stream)
        self._sums = moved(unfolded(state), strategy.device)
