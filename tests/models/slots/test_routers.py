import numpy as np
import pytest
import torch
from pytest import approx
from sklearn.mixture import GaussianMixture

from ce4l_avalanche.models.base import Features, chunk_means
from ce4l_avalanche.models.slots.adapters import AdapterPool, RoutedAdapters
from ce4l_avalanche.models.slots.routers import ROUTERS, fit_subspace, residual, subspace_distance

A = torch.tensor([[1, 0, 2], [3, 1, 2.5], [2, 5, 1], [6, 2, 0.5]])
B = torch.tensor([[0, 4, 1], [1, 6, 5], [0.5, 9, 2], [2, 5, 4]])


def routed(tasks, query, members=None, **rule):
    defaults = {"router": "subspace", "size": 1, "gamma": 10, "top_k": 2, "weighted": True, "chunks": 1}
    slot = RoutedAdapters(width=query.shape[-1], bottleneck=2, **defaults | rule).eval()
    for number, vectors in enumerate(tasks):
        slot.add_task(str(number))
        slot.fit_next(vectors)
    slot(Features(query[:, None], members, routed=2))
    return slot


def test_the_reference_vector():
    slot = routed([A, B], torch.tensor([[2.0, 3, 2]]))
    assert slot.signatures[0].weights.tolist() == approx([0.534522, 0.534522, 1.264910], abs=1e-6)
    assert slot.signatures[1].weights.tolist() == approx([1.352246, 0.534522, 0.632455], abs=1e-6)
    assert slot.route.distances[0].tolist() == approx([0.065244, 0.140825], abs=1e-6)
    assert slot.route.weights[0].tolist() == approx([0.680443, 0.319557], abs=1e-6)


@pytest.mark.parametrize(("rule", "expected"), [({"top_k": 1}, [1, 0]), ({"weighted": False}, [0.5, 0.5])])
def test_mixture_rules(rule, expected):
    assert routed([A, B], torch.tensor([[2.0, 3, 2]]), **rule).route.weights[0].tolist() == expected


def test_a_pair_averages_its_two_clips_and_ignores_the_reference():
    clips = torch.randn(3, 3)
    alone, pair = routed([A, B], clips).route, routed([A, B], clips, torch.tensor([[0, 1, 2]])).route
    assert pair.distances[0].tolist() == approx(alone.distances[:2].mean(0).tolist())


@pytest.mark.parametrize("shape", [(20, 50), (60, 12)])
def test_subspace_equals_the_full_eigendecomposition(shape):
    rng = np.random.default_rng(0)
    rows, queries = rng.normal(1, 1, shape), rng.normal(size=(7, shape[1]))
    w = 1 / np.sqrt(rows.var(0) + 1e-6)
    basis = np.linalg.qr(np.column_stack([rows.mean(0) * w, np.linalg.eigh(np.cov((rows * w).T))[1][:, -5:]]))[0]
    expected = 1 - ((queries * w @ basis) ** 2).sum(1) / (((queries * w) ** 2).sum(1) + 1e-6)
    assert residual(fit_subspace(torch.tensor(rows), 5), torch.tensor(queries)).tolist() == approx(expected)


@pytest.mark.parametrize(("count", "width", "columns"), [(8, 48, 8), (100, 6, 5), (1, 6, 1)])
def test_the_rank_is_capped(count, width, columns):
    basis = fit_subspace(torch.randn(count, width, dtype=torch.double).repeat(3, 1), 32)["basis"]
    assert basis.shape == (width, columns)
    assert torch.allclose(basis.T @ basis, torch.eye(columns, dtype=torch.double))


@pytest.mark.parametrize("router", sorted(set(ROUTERS) - {"random"}))
def test_every_router_tells_distinct_tasks_apart(router):
    tasks = [centre + 0.3 * torch.randn(60, 16) for centre in 2 * torch.randn(3, 16)]
    slot = routed([task[5:] for task in tasks], torch.cat([task[:5] for task in tasks]), router=router, size=4)
    assert slot.route.weights.argmax(1).tolist() == [0] * 5 + [1] * 5 + [2] * 5


def test_gmm_distance_is_the_likelihood():
    rows, queries = torch.randn(80, 5, dtype=torch.double), torch.randn(4, 5, dtype=torch.double)
    expected = -GaussianMixture(4, covariance_type="diag", random_state=0).fit(rows).score_samples(queries) / 5
    assert ROUTERS["gmm"].distance(ROUTERS["gmm"].fit(rows, 0), queries).tolist() == approx(expected)


def test_subspace_distance_by_hand():
    # The planes share one axis, and their others are 30 degrees apart: (0 + 1/4) / 2.
    tilted = torch.tensor([[1, 0], [0, 3**0.5 / 2], [0, 0.5]])
    assert subspace_distance(torch.eye(3)[:, :2], tilted) == approx(0.125, abs=1e-6)


def test_an_empty_chunk_takes_the_whole_mean():
    assert chunk_means(torch.tensor([[2.0], [4.0]]), 3).tolist() == [3, 2, 4]


def test_the_pool_avoids_used_adapters_only_in_training():
    pool, query = AdapterPool(width=2, bottleneck=2, size=2, top_k=1), Features(torch.tensor([[[1.0, 0]]]))
    pool.keys.data, pool.usage = torch.tensor([[0.8, 0.6], [0.6, 0.8]]), torch.tensor([9.0, 1])
    pool(query)
    assert (pool.route.weights.tolist(), pool.key_loss.item()) == ([[0, 1]], approx(0.4))
    pool.end_epoch()
    pool.eval()(query)
    assert (pool.route.weights.tolist(), pool.usage.tolist()) == ([[1, 0]], [9, 2])
