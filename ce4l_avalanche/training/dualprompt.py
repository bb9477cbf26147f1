"""DualPrompt (Wang et al., ECCV 2022), with prompt tuning in place of prefixes, as FlyGCL runs it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import require_range
from .inside import Boundaries, PromptMethod, Prompts, require_prompt_settings


class DualPrompts(Prompts):
    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.shared = nn.Parameter(self.uniform(len(arguments["shared_blocks"]), arguments["shared_length"]))

    def new_part(self) -> dict[str, Tensor]:
        experts, sites, length = self.arguments["experts"], len(self.arguments["blocks"]), self.arguments["length"]
        keys = torch.empty(experts, self.arguments["width"]).uniform_(-1, 1)
        return {"key": keys, "prompt": self.uniform(experts, sites, length)}

    def choose(self, query: Tensor) -> dict[int, Tensor]:
        first = -self.arguments["experts"] if self.training else 0
        cosines, chosen = (F.normalize(query) @ F.normalize(self.every("key")[first:]).T).max(1)
        if self.training:
            self.penalty = self.arguments["key_weight"] * (1 - cosines).mean()
        prompts = [
            *self.shared[:, None].expand(-1, len(query), -1, -1),
            *self.every("prompt")[first:][chosen].unbind(1),
        ]
        return dict(zip([*self.arguments["shared_blocks"], *self.arguments["blocks"]], prompts, strict=True))


class DualPromptPlugin(PromptMethod):
    """A prompt that all tasks share, and one expert for each sample: in training of its task's, at test of any task's.

    :param experts: for each task. The one whose key is nearest to the query is taken.
    :param length: the tokens of an expert in each of its blocks.
    :param blocks: those that get an expert, counted from 0.
    :param shared_length: the tokens of the shared prompt in each of its blocks.
    :param shared_blocks: those that get it.
    :param key_weight: of the loss that pulls the chosen key towards the query.
    :param start: prompts start uniformly in this range.
    :param boundaries: where new experts begin: with the stream's "tasks", or in an online stream at "even" distances.
    """

    prompts = DualPrompts

    def __init__(
        self,
        experts: int = 2,
        length: int = 20,
        blocks: Sequence[int] = (2, 3, 4),
        shared_length: int = 5,
        shared_blocks: Sequence[int] = (0, 1),
        key_weight: float = 1.0,
        start: Sequence[float] = (-1, 1),
        boundaries: Boundaries = "tasks",
    ) -> None:
        require_range(1, experts=experts, shared_length=shared_length)
        require_range(0, key_weight=key_weight)
        require_prompt_settings(start, blocks=blocks, shared_blocks=shared_blocks)
        super().__init__(length, blocks, boundaries)
        self.experts = experts
        self.shared_length = shared_length
        self.shared_blocks = list(shared_blocks)
        self.key_weight = key_weight
        self.start = list(start)

    def _sites(self) -> list[int]:
        return self.shared_blocks + self.blocks

    def _arguments(self, model: Any) -> dict[str, Any]:
        shared = {"shared_length": self.shared_length, "shared_blocks": self.shared_blocks}
        return shared | {"experts": self.experts, "key_weight": self.key_weight, "start": self.start}
