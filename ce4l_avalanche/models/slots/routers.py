"""Routers: what each keeps of a task's routing vectors [N, d], and how far a query [..., d] lies from that."""

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional as F

EPS = 1e-6
MIXTURE_COMPONENTS = 4
Statistics = dict[str, Tensor]


class Router(NamedTuple):
    fit: Callable[[Tensor, int], Statistics]
    """The second argument is its size: q for the subspace, the number of centres for kNN."""
    distance: Callable[[Statistics, Tensor], Tensor]


def fit_moments(vectors: Tensor, size: int = 0) -> Statistics:
    """Eq. 4, and the whitening weights w = 1 / sqrt(var + eps)."""
    mean = vectors.mean(0)
    return {"mean": mean, "weights": ((vectors - mean).square().mean(0) + EPS).rsqrt()}


def fit_subspace(vectors: Tensor, rank: int) -> Statistics:
    """Eqs. 5 and 6: an orthonormal basis of the whitened mean and the top principal directions.

    The rank is capped by the data's, and the basis stays smaller than the space: arbitrary or all directions
    would make unrelated inputs look close.
    """
    moments = fit_moments(vectors)
    whitened = (vectors - moments["mean"]) * moments["weights"]
    count, width = whitened.shape
    # The eigenvectors come from the smaller of the two Gram matrices.
    energies, directions = torch.linalg.eigh(whitened @ whitened.T if count < width else whitened.T @ whitened)
    basis = _strongest(energies, directions, min(rank, width - 2))
    return _with_mean(F.normalize(whitened.T @ basis, dim=0) if count < width else basis, moments)


def subspace_from_sums(count: int, total: Tensor, products: Tensor, rank: int) -> Statistics:
    """`fit_subspace` for `count` vectors, from their `total` [d] and the sum of their outer `products` [d, d]."""
    mean = total / count
    covariance = products / count - mean.outer(mean)
    weights = (covariance.diagonal().clamp(min=0) + EPS).rsqrt()
    energies, directions = torch.linalg.eigh(count * covariance * weights.outer(weights))
    basis = _strongest(energies, directions, min(rank, len(mean) - 2, count - 1))
    return _with_mean(basis, {"mean": mean, "weights": weights})


def _strongest(energies: Tensor, directions: Tensor, most: int) -> Tensor:
    kept = max(0, min(most, int((energies > 1e-9 * energies[-1].clamp(min=EPS)).sum())))
    return directions[:, len(energies) - kept :]


def _with_mean(basis: Tensor, moments: Statistics) -> Statistics:
    mean = F.normalize(moments["mean"] * moments["weights"], dim=0, eps=EPS)
    outside = mean - basis @ (basis.T @ mean)
    if outside.norm() > EPS and len(mean) > 1:
        basis = torch.cat([F.normalize(outside, dim=0)[:, None], basis], 1)
    return {"weights": moments["weights"], "basis": basis}


def residual(task: Statistics, query: Tensor) -> Tensor:
    """Eq. 7: the share of the whitened query's energy outside the subspace."""
    whitened = query * task["weights"]
    return 1 - (whitened @ task["basis"]).square().sum(-1) / (whitened.square().sum(-1) + EPS)


def _all_residuals(bases: Tensor, squared_weights: Tensor, query: Tensor) -> Tensor:
    inside = (query @ bases.flatten(1)).unflatten(-1, bases.shape[1:]).square().sum(-1)
    return 1 - inside / (query.square() @ squared_weights + EPS)


def distances_to(router: Router, tasks: Sequence[Statistics]) -> Callable[[Tensor], Tensor]:
    """A function from queries [..., d] to their distances [..., tasks]. The subspaces share two matrix products."""
    if router.distance is not residual:
        return lambda query: torch.stack([router.distance(task, query) for task in tasks], -1)
    rank = max(task["basis"].shape[1] for task in tasks)
    bases = [F.pad(task["weights"][:, None] * task["basis"], (0, rank - task["basis"].shape[1])) for task in tasks]
    return partial(_all_residuals, torch.stack(bases, 1), torch.stack([task["weights"] for task in tasks], 1).square())


def subspace_distance(first: Tensor, second: Tensor) -> float:
    """Eq. 12: the mean squared sine of the principal angles between two orthonormal bases."""
    cosines = torch.linalg.svdvals(first.double().T @ second.double())
    return float((1 - cosines.square()).clamp(min=0).mean()) if len(cosines) else 1.0


def fit_centres(vectors: Tensor, centres: int) -> Statistics:
    from sklearn.cluster import KMeans

    distinct, counts = vectors.unique(dim=0, return_counts=True)
    if len(distinct) <= centres:
        return {"centres": distinct}
    with threadpool_limits(1, "openmp"):  # With more threads the order of its sums, and so its result, varies.
        means = KMeans(centres, n_init=1, random_state=0).fit(distinct.numpy(), sample_weight=counts.numpy())
    return {"centres": torch.from_numpy(means.cluster_centers_)}


def nearest_centre(task: Statistics, query: Tensor) -> Tensor:
    return torch.cdist(query, task["centres"]).amin(-1) / math.sqrt(query.shape[-1])


def fit_mixture(vectors: Tensor, size: int) -> Statistics:
    from sklearn.mixture import GaussianMixture

    components = max(1, min(MIXTURE_COMPONENTS, len(vectors.unique(dim=0)) // 10))
    with threadpool_limits(1, "openmp"), warnings.catch_warnings(action="ignore"):
        mixture = GaussianMixture(components, covariance_type="diag", reg_covar=EPS, random_state=0)
        mixture.fit(vectors.repeat(2 if len(vectors) == 1 else 1, 1).numpy())
    parts = {"shares": mixture.weights_, "means": mixture.means_, "variances": mixture.covariances_}
    return {name: torch.from_numpy(part) for name, part in parts.items()}


def mixture_surprise(task: Statistics, query: Tensor) -> Tensor:
    """The negative log-likelihood, per dimension."""
    terms = (query[..., None, :] - task["means"]).square() / task["variances"] + (2 * math.pi * task["variances"]).log()
    return -(task["shares"].log() - terms.sum(-1) / 2).logsumexp(-1) / query.shape[-1]


def _cosine(task: Statistics, query: Tensor) -> Tensor:
    return 1 - F.cosine_similarity(query, task["mean"], dim=-1)


def _whitened_cosine(task: Statistics, query: Tensor) -> Tensor:
    return 1 - F.cosine_similarity(query * task["weights"], task["mean"] * task["weights"], dim=-1)


def _mahalanobis(task: Statistics, query: Tensor) -> Tensor:
    return ((query - task["mean"]) * task["weights"]).square().mean(-1).sqrt()


ROUTERS = {
    "subspace": Router(fit_subspace, residual),
    "knn": Router(fit_centres, nearest_centre),
    "cosine": Router(fit_moments, _cosine),
    "whitened_cosine": Router(fit_moments, _whitened_cosine),
    "gmm": Router(fit_mixture, mixture_surprise),
    "mahalanobis": Router(fit_moments, _mahalanobis),
    # The slot overrules these two. The oracle falls back on the subspace for a task that has no adapter.
    "random": Router(fit_moments, _cosine),
    "oracle": Router(fit_subspace, residual),
}
