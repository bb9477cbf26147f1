"""L2P (Wang et al., CVPR 2022), with prompts in the backbone, as FlyGCL runs it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..errors import require_range
from .inside import PromptMethod, Prompts, require_prompt_settings


class PromptPool(Prompts):
    is_read = True

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)
        self.keys = nn.Parameter(torch.empty(arguments["pool"], arguments["width"]).uniform_(-1, 1))
        self.prompts = nn.Parameter(self.uniform(arguments["pool"], arguments["length"]))

    def choose(self, query: Tensor) -> dict[int, Tensor]:
        cosines, chosen = (F.normalize(query) @ F.normalize(self.keys).T).topk(self.arguments["top_k"])
        if self.training:
            self.penalty = self.arguments["key_weight"] * (1 - cosines).mean()
        return {0: self.prompts[chosen].flatten(1, 2)}


class L2PPromptPlugin(PromptMethod):
    """Each sample gets the prompts whose keys are nearest to its query. The head reads their mean output.

    :param pool: the number of prompts.
    :param length: the tokens of each.
    :param top_k: how many a sample gets.
    :param key_weight: of the loss that pulls the chosen keys towards the query.
    :param start: prompts start uniformly in this range.
    """

    prompts = PromptPool

    def __init__(
        self, pool: int = 30, length: int = 5, top_k: int = 5, key_weight: float = 0.5, start: Sequence[float] = (-1, 1)
    ) -> None:
        require_range(1, pool, top_k=top_k)
        require_range(0, key_weight=key_weight)
        require_prompt_settings(start)
        super().__init__(length, [0], boundaries=None)
        self.pool = pool
        self.top_k = top_k
        self.key_weight = key_weight
        self.start = list(start)

    def _arguments(self, model: Any) -> dict[str, Any]:
        return {"pool": self.pool, "top_k": self.top_k, "key_weight": self.key_weight, "start": self.start}
