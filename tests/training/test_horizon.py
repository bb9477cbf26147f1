import numpy as np
import pytest
import torch
from pytest import approx
from scipy.stats import multivariate_normal
from sklearn.linear_model import Ridge
from torch.testing import assert_close

from ce4l_avalanche.models.base import Features
from ce4l_avalanche.models.slots.ridge import RidgeReadout, Sums
from ce4l_avalanche.training import Horizon

from helpers import SCENARIOS, make, run_arguments, run_stream


def test_the_sums_give_ridge_regression_and_its_likelihood():
    x, y = torch.randn(40, 6, dtype=torch.double), torch.randn(40, 1, dtype=torch.double)
    sums = Sums(torch.zeros(6, 6).double(), torch.zeros(6, 0).double())
    for part in (slice(25, None), slice(25)):
        sums.add(x[part], y[part])
    assert sums.solve(2.0)[0].flatten().tolist() == approx(Ridge(2.0, fit_intercept=False).fit(x, y[:, 0]).coef_)

    def surprise(penalty):
        covariance = np.eye(40) + (x @ x.T).numpy() / penalty
        noise = y[:, 0].numpy() @ np.linalg.solve(covariance, y[:, 0].numpy()) / 40
        return -2 * multivariate_normal(cov=noise * covariance).logpdf(y[:, 0].numpy())

    assert sums.solve(0.3)[1] - sums.solve(30)[1] == approx(surprise(0.3) - surprise(30))
    assert sums.likeliest()[0] >= 30  # The targets are noise.


def test_the_features_approximate_a_gaussian_kernel():
    clips = torch.nn.functional.normalize(torch.randn(6, 1, 4), dim=-1)
    phi = RidgeReadout(width=4, dense=False, size=16384, chunks=1, reach=0).design(Features(clips)).values[:, 0]
    assert_close(phi @ phi.T, torch.exp(-(torch.cdist(clips[:, 0], clips[:, 0]) ** 2) / 2), atol=0.03, rtol=0)


@pytest.mark.parametrize("scenario", ["recognition", "segmentation", "skill", "planning", "association"])
def test_task_order_does_not_matter_and_the_state_does_not_grow(data, scenario):
    benchmark, found = SCENARIOS[scenario](data), []
    for order in ([0, 1, 2], [2, 0, 1]):
        strategy, sizes = make(Horizon, benchmark, size=128), set()
        for task in order:
            strategy.train(benchmark.train_stream[task])
            sizes.add(strategy.method.storage())
        found.append(strategy.model.slot.weights)
        assert len(sizes) == 1 and strategy.clock.train_iterations == 0
    assert_close(*found)


def test_it_learns_classes_that_arrive_later(data):
    benchmark = SCENARIOS["recognition"](data)
    assert (
        run_stream(make(Horizon, benchmark, size=512), benchmark)["scores"]["test_ego"]["top1"]["matrix"][-1]
        == [100] * 3
    )


def test_the_encoder_adapts_to_the_first_task_only(data):
    benchmark = SCENARIOS["association"](data)
    strategy = make(Horizon, benchmark, size=64, adapt_encoder=True, epochs=2)
    strategy.train(benchmark.train_stream)
    assert strategy.clock.train_iterations == 2 * 3


def test_video_and_language_is_refused(data, tmp_path, ce4l):
    assert "use AFD or ER" in ce4l(*run_arguments("qa", "horizon", data, tmp_path), code=2)
