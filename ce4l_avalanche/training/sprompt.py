"""S-Prompt+: S-Prompts (Wang et al., 2022) with adapters in place of prompts."""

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


class SPrompt(MethodStrategy, of=SPromptPlugin):
    """`Naive` with `SPromptPlugin`. It takes the plugin's arguments by name, and as `naive` those of `Naive`."""
