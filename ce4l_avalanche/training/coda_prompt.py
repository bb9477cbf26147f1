"""CODA-Prompt (Smith et al., CVPR 2023), with prompt tuning in place of prefixes, as FlyGCL runs it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..errors import require_range
from .inside import Boundaries, PromptMethod, Prompts, require_prompt_settings


class ComposedPrompts(Prompts):
    """Each parameter is [components, blocks, its own size]."""

    def _orthonormal(self, name: str, size: int) -> Tensor:
        """In each block, to each other and to as many of the latest earlier ones as there is room for."""
        count = self.arguments["components"]
        drawn = torch.randn(count, len(self.arguments["blocks"]), size)
        joined = torch.cat([self.every(name).cpu(), drawn])[-size:] if self.parts else drawn
        return torch.linalg.qr(joined.permute(1, 2, 0)).Q.permute(2, 0, 1)[-count:].contiguous()

    def new_part(self) -> dict[str, Tensor]:
        width, tokens = self.arguments["width"], self.arguments["length"] * self.arguments["token_width"]
        sizes = {"key": width, "attention": width, "prompt": tokens}
        return {name: self._orthonormal(name, size) for name, size in sizes.items()}

    def choose(self, query: Tensor) -> dict[int, Tensor]:
        weights = F.cosine_similarity(query[:, None, None] * self.every("attention"), self.every("key"), dim=-1)
        prompts = torch.einsum("bcs,csd->sbd", weights, self.every("prompt"))
        return dict(zip(self.arguments["blocks"], prompts.unflatten(2, (self.arguments["length"], -1)), strict=True))


class CODAPromptPlugin(PromptMethod):
    """A sample's prompt is the sum of all components so far, each weighted by cos(query x attention, key).

    :param components: new ones for each task. They start orthonormal, and freeze when it ends.
    :param length: the tokens of the prompt in each block.
    :param blocks: those that get a prompt, counted from 0.
    :param boundaries: where new ones begin: with the stream's "tasks", or in an online stream at "even" distances.
    """

    prompts = ComposedPrompts

    def __init__(
        self,
        components: int = 2,
        length: int = 20,
        blocks: Sequence[int] = (0, 1, 2, 3, 4),
        boundaries: Boundaries = "tasks",
    ) -> None:
        require_range(1, components=components)
        require_prompt_settings(blocks=blocks)
        super().__init__(length, blocks, boundaries)
        self.components = components

    def require_model(self, model: Any) -> None:
        super().require_model(model)
        require_range(1, min(model.width, self.length * model.encoder.token_width), components=self.components)

    def _arguments(self, model: Any) -> dict[str, Any]:
        return {"components": self.components}
