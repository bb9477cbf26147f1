"""The closed-form and replay rivals, each against an independent implementation."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.core import SupervisedPlugin
from avalanche.training import ACECriterion, Naive, StreamingLDA
from pytest import approx
from scipy.spatial.distance import mahalanobis
from scipy.stats import multivariate_normal
from sklearn.linear_model import Ridge
from torch import nn
from torch.testing import assert_close
from torch.utils.data import TensorDataset

from ce4l_avalanche import InputError, training
from ce4l_avalanche.benchmarks import ByClass, ByColumn, ContinualRecognition
from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.models import AdaptedModel
from ce4l_avalanche.models.slots.ridge import Sums
from ce4l_avalanche.testing import check_method
from ce4l_avalanche.training.buffer import ClassBalancedBuffer
from ce4l_avalanche.training.ranpac import best_penalty, likeliest_penalty

from helpers import SCENARIOS, make, results, run_arguments, run_stream, shared, without

RIVALS = {
    "ncm": training.NCMPlugin,
    "slda": training.SLDAPlugin,
    "fecam": training.FeCAMPlugin,
    "ranpac": partial(training.RanPACPlugin, size=64),
    "er_ace": training.ERACEPlugin,
    "balanced_er": training.BalancedERPlugin,
}


@pytest.fixture
def points():
    """Six classes of 5-d points, each with its own spread, as three tasks for a model of the user's own."""
    y = torch.arange(6).repeat(30)
    x = (torch.randn(6, 5)[y] + (torch.randn(180, 1, 5) @ torch.randn(6, 5, 5)[y])[:, 0]).abs()
    dataset = TensorDataset(x, y)
    dataset.targets = y.tolist()
    return nc_benchmark(dataset, dataset, 3, task_labels=False, shuffle=False).train_stream


def fitted(plugin, stream):
    """The logits on new points, with the training points in the order in which they were read."""
    model = AdaptedModel(nn.Identity(), nn.Linear(5, 6), 5)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    Naive(model=model, optimizer=optimizer, train_mb_size=16, plugins=[plugin], evaluator=None).train(stream)
    samples = [sample for task in stream for sample in task.dataset]
    new = 3 * torch.rand(40, 5)
    return model.eval()(new), new, torch.stack([s[0] for s in samples]), torch.tensor([s[1] for s in samples])


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def test_ncm_ranks_the_classes_by_distance(points):
    logits, new, x, y = fitted(training.NCMPlugin(chunks=1), points)
    means = unit(np.stack([unit(x[y == label].numpy()).mean(0) for label in range(6)]))
    distances = np.linalg.norm(unit(new.numpy())[:, None] - means, axis=-1)
    assert (-logits).argsort(1).tolist() == distances.argsort(1).tolist()


def test_slda_equals_avalanches_sample_by_sample(points):
    logits, new, x, y = fitted(training.SLDAPlugin(chunks=1), points)
    stock = StreamingLDA(slda_model=nn.Identity(), criterion=nn.CrossEntropyLoss(), input_size=5, num_classes=6)
    for point, label in zip(x, y, strict=True):
        stock.fit(point[None], label[None])
    assert_close(logits, stock.predict(new), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("gamma2", "times"), [(None, 1), (0, 1), (None, 2)])
def test_fecam_is_the_papers_distance(points, gamma2, times):
    logits, new, x, y = fitted(training.FeCAMPlugin(chunks=1, off_diagonal=gamma2, shrink_twice=times == 2), points)
    distances = []
    for label in range(6):
        own = np.sqrt(x[y == label].double().numpy())
        shrunk, off = np.cov(own.T), 1 - np.eye(5)
        for _ in range(times):
            shrunk = shrunk + shrunk.diagonal().mean() * np.eye(5) + (gamma2 != 0) * shrunk[off > 0].mean() * off
        inverse = np.linalg.inv(shrunk / np.sqrt(np.outer(shrunk.diagonal(), shrunk.diagonal())))
        distances.append([mahalanobis(point, unit(own.mean(0)), inverse) ** 2 for point in unit(np.sqrt(new.numpy()))])
    assert -logits.numpy() / 5**0.5 == approx(np.transpose(distances), rel=1e-3)


def test_ranpac_is_ridge_regression_on_relu_features(points):
    logits, new, x, y = fitted(training.RanPACPlugin(size=32, penalty=3.0, chunks=1), points)
    projection = np.random.RandomState(0).standard_normal((5, 32))
    ridge = Ridge(3.0, fit_intercept=False).fit(np.maximum(x.numpy() @ projection, 0), np.eye(6)[y])
    expected = ridge.predict(np.maximum(new.numpy() @ projection, 0))
    assert logits.exp().numpy()[expected > 0.1] == approx(expected[expected > 0.1], abs=1e-3)


@pytest.mark.parametrize("noise", [0.3, 3.0, 30.0])
def test_ranpacs_penalty_is_the_best_on_the_last_fifth(noise):
    x = torch.randn(50, 30).double()
    y = x @ torch.randn(30, 2).double() + noise * torch.randn(50, 2)

    def error(penalty):
        return np.square(Ridge(penalty, fit_intercept=False).fit(x[:40], y[:40]).predict(x[40:]) - y[40:].numpy()).sum()

    assert error(best_penalty(x, y)) == approx(min(error(10.0**k) for k in range(-8, 9)), rel=1e-4)


@pytest.mark.parametrize("noise", [0.3, 3.0, 30.0])
def test_ranpacs_usual_penalty_is_near_the_likeliest(noise):
    x = torch.randn(60, 30).double()
    y = x @ torch.randn(30, 1).double() + noise * torch.randn(60, 1)
    sums = Sums.like(x)
    sums.add(x, y)

    def likelihood(penalty):
        """Of y under a Gaussian prior on the weights, at the likeliest variance of the noise."""
        shape = np.eye(60) + (x @ x.T).numpy() / penalty
        variance = y.numpy().T @ np.linalg.solve(shape, y.numpy()) / 60
        return multivariate_normal(cov=variance * shape).logpdf(y.numpy().ravel())

    chosen = likeliest_penalty(sums)
    assert likelihood(chosen) + 0.01 >= max(likelihood(chosen * 10**step) for step in (-2, -1, -0.5, 0.5))


@pytest.mark.slow
def test_a_small_last_task_no_longer_decides_ranpacs_score():
    def pooled(last, **arguments):
        tasks = sorted(["1", "2", "5", "6", "7", "8", "9", "10"], key=lambda task: task == last)
        benchmark = ContinualRecognition(shared("captaincook"), stream=ByColumn("kitchen"), tasks=tasks)
        strategy = make(Naive, benchmark, plugins=[training.RanPACPlugin(size=512, **arguments)])
        strategy.train(benchmark.train_stream)
        strategy.eval(benchmark.val_ego_stream)
        return strategy.evaluator.results()["scores"]["val_ego"]["top1"]["pooled"]

    assert pooled("9") == approx(pooled("1"), abs=1.5) and pooled("9") > pooled("9", chosen_by="last_task") + 10


@pytest.mark.parametrize("kind", [training.HorizonPlugin, training.RanPACPlugin])
def test_the_seed_redraws_the_random_features(data, kind):
    def projection(run_seed, **arguments):
        benchmark = SCENARIOS["recognition"](data, seed=run_seed)
        strategy = make(Naive, benchmark, plugins=[kind(size=8, **arguments)])
        strategy.train(benchmark.train_stream[0])
        return strategy.model.slot.projection

    assert not torch.equal(projection(0), projection(1)) and torch.equal(projection(0, seed=1), projection(1))


class Spy(SupervisedPlugin):
    def __init__(self):
        self.steps = []

    def before_backward(self, strategy, **kwargs):
        self.steps.append((strategy.mb_output.detach(), strategy.mb_y, strategy.loss.item()))


def test_er_ace_has_avalanches_loss_and_remembers_the_task_in_training(data):
    benchmark, spy = SCENARIOS["recognition"](data), Spy()
    strategy = make(Naive, benchmark, batch=4, plugins=[training.ERACEPlugin(mask_unseen=True), spy])
    strategy.train(benchmark.train_stream[0])
    assert {len(y) for _, y, _ in spy.steps} == {4}
    spy.steps.clear()
    strategy.train(benchmark.train_stream[1])
    for output, y, loss in spy.steps:
        assert loss == approx(ACECriterion()(output[:4], y[:4], output[4:], y[4:]).item(), abs=1e-5)
    remembered = {label // 3 for _, y, _ in spy.steps for label in y[4:].tolist()}
    assert remembered == {task.dataset.targets[0] // 3 for task in benchmark.train_stream[:2]}


def test_er_ace_masks_only_the_classes_seen_so_far_that_the_batch_lacks(data):
    benchmark, spy = SCENARIOS["recognition"](data), Spy()
    make(Naive, benchmark, batch=4, plugins=[training.ERACEPlugin(), spy]).train(benchmark.train_stream[:2])
    seen = set()
    for output, y, loss in spy.steps:
        seen |= set(y[:4].tolist())
        if len(y) == 8:
            output[:4, sorted(seen - set(y[:4].tolist()))] = -1e9
        assert loss == approx(nn.functional.cross_entropy(output, y).item(), abs=1e-5)
    assert len(seen) == 6 and len(spy.steps[-1][1]) == 8


def test_online_er_ace_never_replays_a_sample_before_it_arrives(data):
    class Inputs(SupervisedPlugin):
        def before_forward(self, strategy, **kwargs):
            rows = [tuple(clip.flatten().tolist()) for clip in strategy.mb_x]
            seen.update(rows[:4])
            replayed.extend(row in seen for row in rows[4:])

    seen, replayed = set(), []
    benchmark = SCENARIOS["recognition"](data, online=4)
    make(Naive, benchmark, batch=4, plugins=[training.ERACEPlugin(), Inputs()]).train(benchmark.train_stream)
    assert len(replayed) == 96 and all(replayed)


def test_a_balanced_memory_gives_small_classes_all_they_can_fill():
    y = torch.tensor([0] * 50 + [1] * 2 + [2] * 30 + [3] * 5)
    dataset = TensorDataset(torch.zeros(len(y), 1), y)
    dataset.targets = y.tolist()
    buffer = ClassBalancedBuffer(21)
    for task in nc_benchmark(dataset, dataset, 2, task_labels=False, shuffle=False).train_stream:
        buffer.add(task)
    labels = [int(label) for part in buffer.datasets() for label in part.targets]
    assert Counter(labels) == {0: 7, 1: 2, 2: 7, 3: 5}
    drawn = Counter(labels[place] for place in buffer.sample(4000))
    assert list(drawn.values()) == approx([1000] * 4, abs=100)


def test_balanced_replay_fills_half_of_each_batch(data):
    benchmark, spy = SCENARIOS["recognition"](data), Spy()
    make(Naive, benchmark, batch=8, plugins=[training.BalancedERPlugin(), spy]).train(benchmark.train_stream[:2])
    old = set(benchmark.train_stream[0].dataset.targets)
    assert [[label in old for label in y.tolist()] for _, y, _ in spy.steps[6:]] == [[False] * 8 + [True] * 8] * 6


@pytest.mark.parametrize("name", RIVALS)
@pytest.mark.slow
def test_each_repeats_and_resumes(data, name):
    check_method(RIVALS[name], [SCENARIOS[scenario](data) for scenario in ("recognition", "segmentation")])


@pytest.mark.parametrize("name", RIVALS)
@pytest.mark.parametrize("scenario", ["segmentation", "anticipation", "planning", "skill", "association"])
@pytest.mark.slow
def test_each_runs_wherever_it_has_a_meaning(data, scenario, name):
    benchmark = SCENARIOS[scenario](data)
    strategy = make(Naive, benchmark, plugins=[RIVALS[name]()])
    if scenario in ("skill", "association") and name not in ("ranpac", "balanced_er"):
        with pytest.raises(InputError, match="this scenario has none"):
            strategy.train(benchmark.train_stream[0])
        return
    scores = next(iter(run_stream(strategy, benchmark)["scores"]["test_ego"].values()))
    assert np.isfinite(scores["matrix"]).all()
    if scenario == "segmentation" and "er" not in name:
        assert scores["final"] > 50


@pytest.mark.parametrize("name", ["ncm", "slda", "fecam", "ranpac"])
@pytest.mark.slow
def test_a_readout_learns_online_and_goes_on_with_new_classes(own, data, tmp_path, ce4l, name):
    online = SCENARIOS["recognition"](data, stream=ByClass(first=3, step=3), online=16)
    assert run_stream(make(Naive, online, plugins=[RIVALS[name]()]), online)["scores"]["test_ego"]["top1"]["final"] > 95
    small = ["--bind=RanPACPlugin.size=64"] * (name == "ranpac")
    ce4l(*run_arguments("recognition", name, without(own, "t0"), tmp_path / "old", *small))
    ce4l("run", "--from", tmp_path / "old", "--data", data, "--out", tmp_path / "new")
    assert min(results(tmp_path / "new")["scores"]["test_ego"]["top1"]["matrix"][-1]) > 90
    np.save(tmp_path / "clip.npy", np.load(data / "features/t0_ego2.npy")[:2])
    assert load_run(tmp_path / "new").predict(tmp_path / "clip.npy")[0]["label"] == "step_2"


def test_fecam_refuses_covariances_that_are_too_large(data, tmp_path, ce4l):
    printed = ce4l(*run_arguments("recognition", "fecam", data, tmp_path, "--bind=FeCAMPlugin.chunks=2000"), code=2)
    assert "9 covariances of 24,000 x 24,000" in printed and "Lower FeCAMPlugin.chunks" in printed
