"""VISTA: video incremental subspace-routed task adapters (Yan et al., arXiv 2609.23492)."""

from typing import Any

from ..errors import require_choice, require_range
from ..models.slots.routers import ROUTERS
from .adapters import TaskAdapters
from .base import MethodStrategy


class VISTAPlugin(TaskAdapters):
    """Mixes the `top_k` adapters whose whitened subspaces explain the input best, by softmax(-gamma * residual).

    :param rank: q, the principal directions kept for each task. For the "knn" router, its number of centres.
    :param gamma: the sharpness of the mixture.
    :param top_k: K, the adapters that are mixed.
    :param weighted: False averages the chosen adapters equally.
    :param router: "subspace", or an ablation: "knn", "cosine", "whitened_cosine", "gmm", "mahalanobis", "random",
        or "oracle", which alone is told the task.
    :param chunks: M, the parts in time whose means are routed on. The default is 2 for segmentation, otherwise 1.
    :param bottleneck: the channels inside an adapter.
    :param lr: of the adapters' own Adam. The default is the main optimiser's.
    :param new_classes: our addition. Each task also trains a linear layer that adds to the frozen head's logits.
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
        new_classes: bool = False,
    ) -> None:
        require_range(1, rank=rank, top_k=top_k)
        require_range(0, gamma=gamma)
        require_choice("router", router, ROUTERS)
        rule = {"router": router, "size": rank, "gamma": gamma, "top_k": top_k, "weighted": weighted}
        super().__init__(bottleneck, lr, chunks, new_classes, **rule)
        self.rank = rank
        self.gamma = gamma
        self.top_k = top_k
        self.weighted = weighted
        self.router = router


class VISTA(MethodStrategy):
    """`Naive` with `VISTAPlugin`. The named arguments are the plugin's, and `naive` are those of `Naive`."""

    def __init__(
        self,
        *,
        rank: int = 32,
        gamma: float = 10.0,
        top_k: int = 2,
        weighted: bool = True,
        router: str = "subspace",
        chunks: int | None = None,
        bottleneck: int = 64,
        lr: float | None = None,
        new_classes: bool = False,
        **naive: Any,
    ) -> None:
        method = VISTAPlugin(rank, gamma, top_k, weighted, router, chunks, bottleneck, lr, new_classes)
        super().__init__(method=method, **naive)
