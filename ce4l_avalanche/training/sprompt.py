"""S-Prompt+: S-Prompts (Wang et al., 2022) with adapters in place of prompts."""

from typing import Any

from ..errors import require_range
from .adapters import TaskAdapters
from .base import MethodStrategy


class SPromptPlugin(TaskAdapters):
    """Uses the one adapter whose task has the nearest k-means centre.

    :param centres: for each task.
    :param chunks: M, the parts in time whose means are routed on. The default is 2 for segmentation, otherwise 1.
    :param bottleneck: the channels inside an adapter.
    :param lr: of the adapters' own Adam. The default is the main optimiser's.
    :param new_classes: our addition. Each task also trains a linear layer that adds to the frozen head's logits.
    """

    def __init__(
        self,
        centres: int = 32,
        chunks: int | None = None,
        bottleneck: int = 64,
        lr: float | None = None,
        new_classes: bool = False,
    ) -> None:
        require_range(1, centres=centres)
        super().__init__(
            bottleneck, lr, chunks, new_classes, router="knn", size=centres, gamma=0.0, top_k=1, weighted=False
        )
        self.centres = centres


class SPrompt(MethodStrategy):
    """`Naive` with `SPromptPlugin`. The named arguments are the plugin's, and `naive` are those of `Naive`."""

    def __init__(
        self,
        *,
        centres: int = 32,
        chunks: int | None = None,
        bottleneck: int = 64,
        lr: float | None = None,
        new_classes: bool = False,
        **naive: Any,
    ) -> None:
        method = SPromptPlugin(centres, chunks, bottleneck, lr, new_classes)
        super().__init__(method=method, **naive)
