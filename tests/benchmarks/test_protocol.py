"""Rules of the protocol that would change a published score without breaking anything."""

import math

import numpy as np
import pytest
import torch
from avalanche.core import SupervisedPlugin
from avalanche.training import Naive
from pytest import approx
from torch import nn

from ce4l_avalanche import training
from ce4l_avalanche.benchmarks import ContinualAssociation, ContinualSegmentation
from ce4l_avalanche.evaluation.scoring import score
from ce4l_avalanche.experiment.execution import evaluate
from ce4l_avalanche.models.slots.readout import Readout
from ce4l_avalanche.training.distillation import make_teacher

from footage import data_folder
from helpers import SCENARIOS, make, read_csv, write_csv


def first_batch(benchmark, count=8):
    return benchmark.samples.batch(torch.arange(count))


def set_fps(root, fps):
    header, *rows = read_csv(root / "videos.csv")
    write_csv(root / "videos.csv", [[*header[:4], "fps"], *([*row[:4], fps] for row in rows)])


def test_skill_adds_noise_in_training_only(data):
    benchmark = SCENARIOS["skill"](data, noise=0.5)
    model, (x, _) = benchmark.make_model(), first_batch(benchmark)
    assert (model.train().encode(x).values - x.clips).std().item() == approx(0.5, rel=0.2)
    assert torch.equal(model.eval().encode(x).values, x.clips)


def test_the_better_clip_is_on_either_side(data):
    benchmark = SCENARIOS["skill"](data)
    assert 0.2 < first_batch(benchmark, len(benchmark.samples))[1].float().mean() < 0.8


def test_the_smoothing_weight_scales_its_term(data):
    output, y = torch.randn(1, 2, 6, 9), torch.zeros(1, 6, dtype=torch.long)
    none, once, twice = (SCENARIOS["segmentation"](data, smoothing=w).loss(output, y).item() for w in (0, 1, 2))
    assert once > none
    assert twice - none == approx(2 * (once - none))


def test_segmentation_routes_by_the_two_halves_of_a_video(data):
    benchmark = SCENARIOS["segmentation"](data)
    strategy = make(training.VISTA, benchmark)
    strategy.train(benchmark.train_stream[0])
    longest_side = max(side for buffer in strategy.model.slot.buffers() for side in buffer.shape)
    assert longest_side == 2 * strategy.model.width


def test_only_the_last_stage_is_distilled(data):
    output = torch.randn(1, 2, 6, 9)
    assert torch.equal(*SCENARIOS["segmentation"](data).make_model().distilled(output), output[:, 1])


@pytest.mark.parametrize(("background", "edit"), [(None, 100 / 3), ("step_0", 100)])
def test_the_background_is_left_out_of_edit(data, background, edit):
    benchmark = SCENARIOS["segmentation"](data, background=background)
    assert score(benchmark.metrics, [(np.array([1, 1, 1, 1]), np.array([0, 1, 1, 0]))])["edit"] == approx(edit)


def test_your_own_features_are_read_at_five_rows_a_second(own):
    _, *rows = read_csv(own / "segments.csv")
    frames = [[video, round(2 * float(start)), round(2 * float(end)), label] for video, start, end, label in rows]
    write_csv(own / "segments.csv", [["video", "start_frame", "end_frame", "label"], *frames])
    set_fps(own, 15)
    benchmark = ContinualSegmentation(own)
    video = benchmark.items[0].video
    assert np.array_equal(benchmark.samples[0][0], np.load(video.features.path)[::3])


def test_forecasts_see_nothing_of_what_they_predict(own):
    """At two rows a second, with steps of three seconds: step n has the rows 6 n to 6 n + 5."""
    header, *rows = read_csv(own / "segments.csv")
    names = dict.fromkeys(row[0] for row in rows)
    write_csv(own / "segments.csv", [header, *([name, 3 * n, 3 * n + 3, f"s{n}"] for name in names for n in range(10))])
    for name in names:
        np.save(own / "features" / f"{name}.npy", np.arange(60, dtype=np.float32)[:, None].repeat(2, 1))
    for scenario, last_rows in (("anticipation", {4, 10, 16, 22, 28, 34, 40, 46, 52}), ("planning", {5, 11})):
        benchmark = SCENARIOS[scenario](own)
        x, _ = first_batch(benchmark, len(benchmark.samples))
        assert set(x.amax((1, 2)).tolist()) == last_rows


def test_the_contrastive_scale_is_clamped_at_100(data):
    benchmark = ContinualAssociation(data)
    model = benchmark.make_model().train()
    model.logit_scale.data.fill_(math.log(1000))
    x, _ = benchmark.train_stream[0].dataset[0][:2]
    assert model(x)[2].item() == approx(100, rel=1e-3)


def test_association_augments_its_training_clips(tmp_path):
    set_fps(data_folder(tmp_path, ["a", "b", "c"], seconds=4), 25)
    clips = ContinualAssociation(tmp_path, encoder="small").train_stream[0].dataset
    assert not torch.equal(clips[0][0].clips, clips[0][0].clips)


@pytest.mark.parametrize(("lr", "expected"), [(None, 0.02), (0.3, 0.3)])
def test_the_adapters_learning_rate(data, lr, expected):
    benchmark = SCENARIOS["recognition"](data)
    strategy = make(training.VISTA, benchmark, lr=lr)
    rates = set()

    class Reader(SupervisedPlugin):
        def after_update(self, strategy, **kwargs):
            rates.add(strategy.method.optimizer.param_groups[0]["lr"])

    strategy.plugins.insert(1, Reader())
    strategy.train(benchmark.train_stream[0])
    assert rates == {expected}


def test_ewcs_decay_scales_the_earlier_importances(data):
    def importances(decay):
        torch.manual_seed(0)
        benchmark = SCENARIOS["recognition"](data)
        strategy = make(training.EWC, benchmark, weight=0, decay=decay)
        found = []
        for task in range(2):
            strategy.train(benchmark.train_stream[task])
            found.append(strategy.method.importances[task]["head.last.weight"].data.clone())
        return found

    (first, alone), (_, summed) = importances(0), importances(0.5)
    assert first.any()
    torch.testing.assert_close(summed, alone + 0.5 * first, atol=1e-10, rtol=1e-4)


def test_ewc_draws_its_batches_at_random(data):
    benchmark = SCENARIOS["recognition"](data)
    model = benchmark.make_model()
    given = (model, benchmark.criterion, benchmark.make_optimizer(model), benchmark.train_stream[0].dataset, "cpu", 2)
    first, second = (training.EWCPlugin(batches=1).compute_importances(*given)["head.last.bias"].data for _ in "12")
    assert not torch.equal(first, second)


def test_a_teacher_has_no_dropout():
    assert torch.equal(make_teacher(nn.Dropout(0.5).train())(torch.ones(64)), torch.ones(64))


def test_l2ps_key_weight_scales_its_term(data):
    def first_loss(weight):
        torch.manual_seed(0)
        losses = []

        class Reader(SupervisedPlugin):
            def after_backward(self, strategy, **kwargs):
                losses.append(strategy.loss.item())

        benchmark = SCENARIOS["recognition"](data)
        make(training.L2P, benchmark, key_weight=weight, plugins=[Reader()]).train(benchmark.train_stream[0])
        return losses[0]

    none, once, twice = map(first_loss, (0, 1, 2))
    assert once != none
    assert twice - none == approx(2 * (once - none), rel=1e-3)


def test_horizon_widens_its_penalty_for_steps_that_overlap():
    class Sums:
        def likeliest(self):
            return 2.0, "likeliest"

        def solve(self, penalty):
            return penalty, None

    def weights_of(dense, **arguments):
        found = []
        slot = Readout(width=1, dense=dense, chunks=3, reach=2)
        slot.set_weights = found.append
        plugin = training.HorizonPlugin(**arguments)
        plugin.sums = Sums()
        plugin._solve(slot)
        return found

    assert (weights_of(dense=False), weights_of(dense=True, max_penalty=None)) == (["likeliest"], [2.0 * 3 * 5])
    assert (weights_of(dense=True), weights_of(dense=True, max_penalty=1.0)) == ([3.0], [2.0])


def test_evaluation_leaves_the_trainings_random_numbers_alone(data):
    benchmark = SCENARIOS["recognition"](data)
    strategy = make(Naive, benchmark)
    before = torch.get_rng_state()
    evaluate(strategy, benchmark, excluded=False)
    assert torch.equal(torch.get_rng_state(), before)
