"""Centring and Viterbi decoding, as Horizon's and as the scenario's."""

import itertools

import numpy as np
import pytest
import torch
from avalanche.training import JointTraining, Naive
from torch.testing import assert_close

from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.models import Features, Segmenter
from ce4l_avalanche.models.segmenter import Padded
from ce4l_avalanche.models.slots.readout import Readout
from ce4l_avalanche.models.step_order import StepOrder, best_path
from ce4l_avalanche.training import DERpp, Horizon, LwF

from helpers import SCENARIOS, make, run_arguments, run_stream, same, weights, without


@pytest.mark.parametrize("seed", range(10))
def test_viterbi_finds_the_best_of_all_paths(seed):
    rng = np.random.default_rng(seed)
    scores, transitions = rng.normal(size=(1 + seed % 6, 3)), rng.normal(size=(3, 3))

    def total(path):
        return scores[range(len(path)), path].sum() + transitions[path[:-1], path[1:]].sum()

    best = max(map(list, itertools.product(range(3), repeat=len(scores))), key=total)
    assert best_path(scores, transitions).tolist() == best


def test_counts_skip_unlabelled_steps_and_a_blip_is_smoothed():
    order = StepOrder(3)
    order.count(torch.tensor([[0] * 30 + [1] * 30, [2] * 29 + [-100] + [1] * 10 + [-100] * 20]))
    assert order.transitions.tolist() == [[29, 1, 0], [0, 38, 0], [0, 0, 28]] and order.steps.tolist() == [30, 40, 29]
    shares = torch.tensor([[0.8, 0.1, 0.1]] * 4 + [[0.4, 0.1, 0.5]] + [[0.8, 0.1, 0.1]] * 4 + [[0.1, 0.8, 0.1]] * 3)
    assert order(shares.log()).argmax(1).tolist() == [0] * 9 + [1] * 3


def test_a_step_is_described_by_growing_windows_of_the_centred_video():
    video = torch.randn(100, 2)
    readout = Readout(width=2, dense=True, chunks=5, reach=1, growth=2, centre=0.9)
    windows = [(-21, -9), (-8, -2), (-1, 1), (2, 8), (9, 21)]
    expected = [video[50 + first : 51 + last].mean(0) - 0.9 * video.mean(0) for first, last in windows]
    assert_close(readout.describe(Features(video[None])).values[0, 50], torch.cat(expected))


def test_centring_ignores_an_offset_and_the_padding():
    model = Segmenter(4, 3, centre=1.0, viterbi=True, stages=1, layers=2).eval()
    videos = torch.randn(2, 9, 4)
    together = model(Padded(videos, (9, 5)))
    assert_close(together[1, :, :5], model(videos[1:, :5] + torch.randn(4))[0], atol=1e-4, rtol=0)


def test_horizon_centres_videos_but_not_clips(data):
    for scenario, unmoved in (("segmentation", True), ("recognition", False)):
        benchmark = SCENARIOS[scenario](data)
        strategy = make(Horizon, benchmark, size=64, centre=1.0)
        strategy.train(benchmark.train_stream)
        x = benchmark.test_stream[0].dataset[0][0][None]
        assert torch.allclose(strategy.model.eval()(x).exp(), strategy.model(x + 2).exp(), atol=1e-3) == unmoved


def test_horizon_does_not_centre_what_the_scenario_has_centred(data):
    readouts = []
    for centre in (False, 0.9):
        benchmark = SCENARIOS["segmentation"](data, centre=centre)
        strategy = make(Horizon, benchmark, size=64, penalty=1.0)
        strategy.train(benchmark.train_stream)
        readouts.append(strategy.model.slot.weights)
    assert_close(*readouts, atol=1e-3, rtol=0)


def test_a_report_names_the_aids_that_horizon_has_by_itself(data, tmp_path, ce4l):
    ce4l(*run_arguments("segmentation", "horizon", data, tmp_path / "run", "--bind=ContinualSegmentation.viterbi=True"))
    ce4l("report", tmp_path)
    text = (tmp_path / "report/report.md").read_text(encoding="utf-8")
    assert "HorizonPlugin.centre=0.9" in text and "HorizonPlugin.viterbi" not in text


@pytest.mark.parametrize("method", [JointTraining, LwF, DERpp])
def test_the_scenarios_viterbi_counts_each_task_once_and_leaves_the_training_alone(data, method):
    trained = []
    for viterbi in (False, True):
        torch.manual_seed(0)
        benchmark = SCENARIOS["segmentation"](data, viterbi=viterbi)
        strategy = make(method, benchmark, epochs=2, batch=2)
        run_stream(strategy, benchmark)
        trained.append(weights(strategy.model.head))
    assert same(*trained)
    output = strategy.model.eval()(benchmark.test_stream[0].dataset[0][0][None])[0].detach()
    assert len(output) == 3 and torch.equal(output[-1], strategy.model.order(output[-2].log_softmax(-1)))
    labels = torch.cat([y for task in benchmark.train_stream for _, y, _ in task.dataset])
    assert strategy.model.order.steps.tolist() == labels.bincount().tolist()


def test_viterbi_without_the_criterion_says_so(data):
    benchmark = SCENARIOS["segmentation"](data, viterbi=True)
    model = benchmark.make_model()
    strategy = Naive(model=model, optimizer=benchmark.make_optimizer(model), criterion=benchmark.loss, evaluator=None)
    with pytest.warns(UserWarning, match="counts for Viterbi"):
        strategy.train(benchmark.train_stream[0])


@pytest.mark.slow
def test_a_continued_run_keeps_its_counts_and_predicts_with_them(own, data, tmp_path, ce4l):
    aids = ["--bind=ContinualSegmentation.viterbi=True", "--bind=ContinualSegmentation.centre=True"]
    ce4l(*run_arguments("segmentation", "finetune", without(own, "t0"), tmp_path / "old", *aids, epochs=1))
    ce4l("run", "--from", tmp_path / "old", "--data", data, "--out", tmp_path / "new")
    old, new = (load_run(tmp_path / name).model for name in ("old", "new"))
    assert torch.equal(new.order.transitions[:6, :6], old.order.transitions) and new.centre == 1
    assert not new.order.transitions[6:, :6].any() and new.order.steps[6:].all()


@pytest.mark.parametrize("method", [Naive, Horizon])
@pytest.mark.parametrize("centre", [False, True])
def test_every_method_answers_association_by_the_scenarios_cosine(data, method, centre):
    benchmark = SCENARIOS["association"](data, centre=centre)
    strategy = make(method, benchmark, **({"size": 64} if method is Horizon else {}))
    strategy.train(benchmark.train_stream[0])
    model, lineup = strategy.model.eval(), benchmark.test_stream[0].dataset[0][0]
    clips = model.slot(Features(model.encoder(lineup.load(lineup.ids[0].tolist()))[:, None])).values[:, 0]
    clips = clips - clips.mean(0) if centre else clips
    assert_close(model(lineup)[0], torch.cosine_similarity(clips[:1], clips[1:]), atol=1e-4, rtol=0)
