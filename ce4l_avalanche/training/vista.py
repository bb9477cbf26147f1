"""VISTA: video incremental subspace-routed task adapters (Yan et al., arXiv 2609.23492)."""

from ..errors import require_choice, require_range
from ..models.routers import ROUTERS
from .adapters import TaskAdapters
from .base import PluginStrategy


class VISTAPlugin(TaskAdapters):
    """Mixes the `top_k` adapters whose whitened subspaces explain the input best, by softmax(-gamma * residual).

    :param rank: q, the principal directions kept for each task. For the "knn" router, its number of centres.
    :param weighted: False averages the chosen adapters equally.
    :param router: "subspace", or an ablation: "knn", "cosine", "whitened_cosine", "gmm", "mahalanobis", "random",
        or "oracle", which alone is told the task.
    :param chunks: M. The default is the model's: 2 for segmentation, otherwise 1.
    :param lr: for the adapters. The default is the optimiser's.
    """

    def __init__(
        self,
        rank: int = 32,
        gamma: float = 10.0,
        top_k: int = 2,
        weighted: bool = True,
        router: str = "subspace",
        chunks: int | None = None,
        bottleneck: int = 64,
        lr: float | None = None,
    ) -> None:
        require_range(1, rank=rank, top_k=top_k)
        require_range(0, gamma=gamma)
        require_choice("router", router, ROUTERS)
        super().__init__(bottleneck, lr, chunks, router=router, size=rank, gamma=gamma, top_k=top_k, weighted=weighted)


class VISTA(PluginStrategy, plugin=VISTAPlugin):
    """`Naive` with `VISTAPlugin`."""
