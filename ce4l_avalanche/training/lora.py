"""LoRA (Hu et al., ICLR 2022) on every matrix in a backbone's blocks."""

from typing import Any

import torch
from torch import Tensor, nn

from ..engine.strategy import Strategy, model_of
from ..errors import require_range
from ..models.pictures import Inside, PictureEncoder
from .inside import InsideMethod, put_inside


class LowRankUpdates(Inside):
    """The backbone runs with W + scale x B A in place of each W, and is itself never changed.

    peft would replace layers of the backbone, which teachers and the cached query share. It would also miss a layer
    whose weight is read without calling it.
    """

    def __init__(self, shapes: dict[str, list[int]], rank: int, scale: float) -> None:
        super().__init__(shapes=shapes, rank=rank, scale=scale)
        self.down = nn.ParameterList(torch.empty(rank, n).uniform_(-(n**-0.5), n**-0.5) for _, n in shapes.values())
        self.up = nn.ParameterList(torch.zeros(outputs, rank) for outputs, _ in shapes.values())

    def forward(self, encoder: PictureEncoder, pictures: Tensor) -> Tensor:
        backbone, scale = encoder.frozen.on(pictures.device), self.arguments["scale"]
        updates = zip(self.arguments["shapes"], self.up, self.down, strict=True)
        weights = {name: backbone.get_parameter(name) + scale * up @ down for name, up, down in updates}
        return encoder.run(pictures, weights=weights)


class LoRAPlugin(InsideMethod):
    """Trains one set of low-rank updates through the whole stream. Put another method beside it, against forgetting.

    :param rank: of each update.
    :param alpha: the updates are scaled by alpha / rank.
    """

    def __init__(self, rank: int = 8, alpha: float = 8.0) -> None:
        require_range(1, rank=rank)
        require_range(0, alpha=alpha)
        super().__init__()
        self.rank = rank
        self.alpha = alpha

    def after_train_dataset_adaptation(self, strategy: Strategy, **kwargs: Any) -> None:
        self.require_model(model_of(strategy))
        backbone = model_of(strategy).encoder.frozen.backbone
        matrices = {weight for block in backbone.blocks for weight in block.parameters() if weight.ndim == 2}
        shapes = {name: list(weight.shape) for name, weight in backbone.named_parameters() if weight in matrices}
        put_inside(strategy, LowRankUpdates, shapes=shapes, rank=self.rank, scale=self.alpha / self.rank)


def make_adaptable(strategy: Strategy) -> None:
    """Give a frozen backbone LoRA, unless something inside it already trains."""
    encoder = model_of(strategy).encoder
    if isinstance(encoder, PictureEncoder) and not list(encoder.parameters()):
        LoRAPlugin().after_train_dataset_adaptation(strategy)
