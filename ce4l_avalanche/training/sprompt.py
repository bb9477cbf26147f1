"""S-Prompt+: S-Prompts (Wang et al., 2022) with adapters in place of prompts."""

from ..errors import require_range
from .adapters import TaskAdapters
from .base import PluginStrategy


class SPromptPlugin(TaskAdapters):
    """Uses the one adapter whose task has the nearest k-means centre. `chunks` and `lr` are as in `VISTAPlugin`."""

    def __init__(
        self, centres: int = 32, chunks: int | None = None, bottleneck: int = 64, lr: float | None = None
    ) -> None:
        require_range(1, centres=centres)
        super().__init__(bottleneck, lr, chunks, router="knn", size=centres, gamma=0.0, top_k=1, weighted=False)


class SPrompt(PluginStrategy, plugin=SPromptPlugin):
    """`Naive` with `SPromptPlugin`."""
