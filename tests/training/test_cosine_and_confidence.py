"""Horizon's readout for clips, its windows at other strides, and how sure every method is."""

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.nn import functional as F

from ce4l_avalanche.benchmarks import ContinualRecognition, ContinualSegmentation
from ce4l_avalanche.evaluation.confidence import calibration_error
from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.models.slots import readout
from ce4l_avalanche.models.slots.ridge import CosineReadout, Sums
from ce4l_avalanche.training import Horizon

from helpers import make, read_csv, results, run_arguments


@pytest.mark.parametrize("seed", range(3))
def test_the_cosine_from_sums_equals_one_from_the_samples(seed):
    torch.manual_seed(seed)
    labels = torch.tensor([0] * 30 + [1] * 3 + [3] * 9)
    rows, new = torch.randn(42, 6).double() + labels[:, None], torch.randn(5, 6).double()
    sums, slot = Sums.like(rows, with_totals=True), CosineReadout(size=6, width=1, dense=False, chunks=1, reach=0)
    for part in torch.randperm(42).split(10):
        sums.add(rows[part], F.one_hot(labels[part]).double())
    slot.fit(sums, 0.3)

    means = {label: rows[labels == label].mean(0) for label in (0, 1, 3)}
    middle = (30 / 50 * means[0] + 3 / 23 * means[1] + 9 / 29 * means[3]) / (30 / 50 + 3 / 23 + 9 / 29)
    within = rows - torch.stack([means[int(label)] for label in labels])
    values, vectors = torch.linalg.eigh(within.T @ within + 0.3 * torch.eye(6))
    whiten = vectors / values.sqrt()
    expected = F.cosine_similarity(
        ((new - middle) @ whiten)[:, None], (torch.stack([*means.values()]) - middle) @ whiten, -1
    )
    logits = slot.score(new.float())
    torch.testing.assert_close(logits[:, [0, 1, 3]], 22 * expected.float(), atol=1e-3, rtol=0)
    assert (logits[:, 2] < -1e20).all()


def test_only_recognition_gets_the_cosine(data):
    for scenario, is_cosine in ((ContinualRecognition, True), (ContinualSegmentation, False)):
        strategy = make(Horizon, benchmark := scenario(data), size=16)
        strategy.train(benchmark.train_stream[0])
        assert isinstance(strategy.model.slot, CosineReadout) == is_cosine


def test_windows_keep_their_seconds_at_another_stride(data):
    for options, span in (
        ({}, 43),
        ({"stride": 2}, 21),
        ({"stride": 4}, 9),
        ({"stride": 4, "windows_in_steps": True}, 43),
    ):
        strategy = make(Horizon, benchmark := ContinualSegmentation(data, **options), size=16)
        strategy.train(benchmark.train_stream[0])
        assert strategy.model.slot.span == span


def test_a_video_is_lifted_in_parts(data, monkeypatch):
    sums, lifted = [], []
    for steps in (1024, 7):
        monkeypatch.setattr(readout, "STEPS_AT_ONCE", steps)
        strategy = make(Horizon, benchmark := ContinualSegmentation(data), size=16)
        monkeypatch.setattr(
            strategy.model,
            "least_squares",
            lambda d, x, y, f=strategy.model.least_squares: lifted.append(y.numel()) or f(d, x, y),
        )
        lifted.clear()
        strategy.train(benchmark.train_stream[0])
        sums.append(strategy.method.sums.gram)
    assert max(lifted) == 7
    torch.testing.assert_close(*sums, atol=1e-4, rtol=0)


def test_the_calibration_error_by_hand():
    confidence, right = np.array([0.95, 0.95, 1.0, 0.55, 0.6, 0.0]), np.array([1, 0, 1, 1, 1, 0], bool)
    assert calibration_error(confidence, right) == pytest.approx((abs(2.9 - 2) + abs(1.15 - 2)) / 6)


@pytest.mark.parametrize("method", ["horizon", "er"])
def test_a_run_reports_what_its_answers_say(data, tmp_path, ce4l, method):
    ce4l(*run_arguments("recognition", method, data, tmp_path / "run", "--bind=Run.tasks=['a']", "--views=ego"))
    run, clips = load_run(tmp_path / "run"), []
    for number, (video, start, end, label) in enumerate(
        row for row in read_csv(data / "segments.csv") if "ego2" in row[0]
    ):
        np.save(
            tmp_path / f"{number}.npy",
            np.load(data / f"features/{video}.npy")[int(2 * float(start)) : int(2 * float(end))],
        )
        clips.append((video, label, run.predict(tmp_path / f"{number}.npy")[0]))
    learned = run.results["stream"]["classes"]["a"]
    scored = [(label, answer) for video, label, answer in clips if video == "t0_ego2"]
    new = [answer for _, label, answer in clips if label not in learned]
    auroc = roc_auc_score([0] * len(scored) + [1] * len(new), [a["unknown"] for a in [*(a for _, a in scored), *new]])
    sure, right = np.array([(a["top5"][a["label"]], a["label"] == label) for label, a in scored]).T
    expected = {"ece": calibration_error(sure, right), "unknown_auroc": 100 * auroc}
    assert results(tmp_path / "run")["confidence"] == {"test": pytest.approx(expected, abs=1e-4)}
