"""VISTA: video incremental subspace-routed task adapters (Yan et al., arXiv 2609.23492)."""

from ..errors import require_choice, require_range
from ..models.slots.routers import ROUTERS
from ..roles import Routing
from .adapters import TaskAdapters
from .base import MethodStrategy


class VISTAPlugin(TaskAdapters):
    """Mixes the `top_k` adapters whose whitened subspaces explain the input best, by softmax(-gamma * residual).

    The paper names its rival routers without defining them, so these distances to a task are ours:

    - `subspace`: the share of whitened energy outside the basis (Eq. 7).
    - `knn`: root-mean-square distance to the nearest of `rank` k-means centres, as in S-Prompt+.
    - `cosine`, `whitened_cosine`: 1 - cosine to the task's mean, plain or whitened.
    - `mahalanobis`: root-mean-square z-score, under a diagonal covariance.
    - `gmm`: negative log-likelihood per dimension, under up to four diagonal Gaussians.
    - `random`: uniform and seeded.
    - `oracle`: told the task; for a task without an adapter, `subspace`.

    With `new_classes`, the nearest task's layer is added to the logits. A sample can then be right only if it is routed
    to its own task, so try `top_k=1` too.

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
        rank: Routing[int] = 32,
        gamma: Routing[float] = 10.0,
        top_k: Routing[int] = 2,
        weighted: Routing[bool] = True,
        router: Routing[str] = "subspace",
        chunks: Routing[int | None] = None,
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


class VISTA(MethodStrategy, of=VISTAPlugin):
    """`Naive` with `VISTAPlugin`. It takes the plugin's arguments by name, and as `naive` those of `Naive`."""
