import itertools
import json

import numpy as np
import pytest
from pytest import approx

from ce4l_avalanche import InputError
from ce4l_avalanche.evaluation import (
    continual_summary,
    planning_scores,
    ranking_accuracy,
    segmentation_scores,
    top5_recall,
)
from ce4l_avalanche.evaluation.continual import cross_view_summary
from ce4l_avalanche.evaluation.metrics import grounding_scores, sample_plans
from ce4l_avalanche.results import StreamKey

from helpers import shared


def levenshtein(a, b):
    row = list(range(len(b) + 1))
    for i, x in enumerate(a, 1):
        above, row = row, [i]
        for j, y in enumerate(b, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + (x != y)))
    return row[-1]


def naive_segments(labels, background):
    found, start = [], 0
    for label, run in itertools.groupby(labels):
        end = start + len(list(run))
        found += [(label, start, min(end, len(labels) - 1))] * int(label != background)
        start = end
    return found


def naive_f1(predictions, targets, threshold, background):
    hits = false = misses = 0
    for guess, truth in zip(predictions, targets, strict=True):
        true, used = naive_segments(truth, background), set()
        for label, start, end in naive_segments(guess, background):
            ious = [
                (min(end, e) - max(start, s)) / max(max(end, e) - min(start, s), 1) * (c == label) for c, s, e in true
            ]
            if ious and max(ious) >= threshold and ious.index(max(ious)) not in used:
                used.add(ious.index(max(ious)))
            else:
                false += 1
        hits, misses = hits + len(used), misses + len(true) - len(used)
    return 200 * hits / max(2 * hits + false + misses, 1)


@pytest.mark.parametrize("name", ["50salads_ed_tcn", "50salads_dilated_tcn", "gtea_ed_tcn"])
@pytest.mark.parametrize(("rule", "background"), [("all_segments", None), ("without_class_0", 0)])
def test_segmentation_equals_the_standard_evaluator(name, rule, background):
    folder = shared("segmentation-predictions")
    videos = json.loads((folder / f"{name}.json").read_text())
    arrays = [[np.repeat(*np.array(video[key]).T) for video in videos] for key in ("pred", "truth")]
    expected, scores = (
        json.loads((folder / "expected.json").read_text())[name][rule],
        segmentation_scores(*arrays, background),
    )
    assert {metric: scores[metric] for metric in expected} == approx(expected, abs=1e-3)


def test_segmentation_by_hand():
    # Predicted a[0,1) b[1,5) a[5,5); true a[0,3) b[3,5). The IoUs are 1/3 and 1/2.
    scores = segmentation_scores([list("abbbba")], [list("aaabbb")])
    assert scores == approx({"acc": 50, "edit": 200 / 3, "f1@10": 80, "f1@25": 80, "f1@50": 40, "f1@avg": 200 / 3})


@pytest.mark.parametrize("background", [None, 0])
def test_segmentation_equals_a_naive_implementation(background):
    rng = np.random.default_rng(0)
    for _ in range(100):
        lengths = rng.integers(1, 40, 3)
        guesses, truths = ([rng.integers(3, size=n).repeat(rng.integers(1, 6, n))[:n] for n in lengths] for _ in "ab")
        scores = segmentation_scores(guesses, truths, background)
        for k in (10, 25, 50):
            assert scores[f"f1@{k}"] == approx(naive_f1(guesses, truths, k / 100, background))
        orders = [
            [[s[0] for s in naive_segments(v, background)] for v in pair] for pair in zip(guesses, truths, strict=True)
        ]
        assert scores["edit"] == approx(
            100 * np.mean([1 - levenshtein(a, b) / max(len(a), len(b), 1) for a, b in orders])
        )


@pytest.mark.parametrize(("guesses", "truths"), [([[1, 2]], [[1, 2, 3]]), ([[1]], [[1], [2]]), ([], []), ([[]], [[]])])
def test_segmentation_refuses_mismatched_input(guesses, truths):
    with pytest.raises(InputError):
        segmentation_scores(guesses, truths)


def test_a_tied_pair_is_wrong():
    assert ranking_accuracy([2, 1, 0, 5], [1, 1, 3, 4]) == 50


def test_top5_recall_by_hand():
    # Both rows predict classes 0-4. Class 0 is found twice, class 5 is missed, and the other five are absent.
    scores = top5_recall([[7, 6, 5, 4, 3, 2, 1]] * 2, [[1, 0, 0, 0, 0, 1, 0], [1, 0, 0, 0, 0, 0, 0]])
    assert scores == approx({"top5_recall": 100 / 7, "top5_recall_present": 50})


def test_planning_by_hand():
    # Only the last step is wrong in the better candidate: ED@1..7 are 0 and ED@8 is 1/8.
    scores = planning_scores([[[9] * 8, [0, 1, 2, 3, 4, 5, 6, 9]]], [range(8)])
    assert scores == approx({"ed@8": 12.5, "aued": 12.5 / 2 / 7})


def test_planning_equals_a_naive_implementation():
    rng = np.random.default_rng(0)
    plans, truths = rng.integers(4, size=(30, 5, 8)), rng.integers(4, size=(30, 8))
    rows = list(zip(plans, truths, strict=True))
    curve = [np.mean([min(levenshtein(p[:z], t[:z]) for p in ps) / z for ps, t in rows]) for z in range(1, 9)]
    area = sum(curve) - (curve[0] + curve[-1]) / 2
    assert planning_scores(plans, truths) == approx({"ed@8": 100 * curve[-1], "aued": 100 * area / 7})


def test_plans_follow_their_probabilities():
    plans = sample_plans(np.tile([0.7, 0.0, 0.3], (500, 8, 1)), np.random.default_rng(0))
    assert np.bincount(plans.ravel()) / plans.size == approx([0.7, 0, 0.3], abs=0.01)


def test_grounding_by_hand():
    # The first row's best span has an IoU of exactly 0.5, and the second row's match comes fifth.
    spans = np.array([[[0, 2]] * 5, [[8, 9]] * 4 + [[0, 4]]], dtype=float)
    assert grounding_scores(spans, np.array([[0, 4], [0, 4]])) == {
        "r1@0.3": 50,
        "r1@0.5": 0,
        "r5@0.3": 100,
        "r5@0.5": 50,
    }


MATRIX, BEFORE = [[50, 20, 10], [90, 60, 40], [60, 70, 80]], [5, 10, 20]


def test_summary_by_hand():
    # Task 1 falls from its best of 90 to 60; task 2 rises from 60 to 70.
    assert continual_summary(MATRIX, BEFORE) == {"final": 70, "forgetting": 10, "forward_transfer": 15, "future": 27.5}


def test_lower_is_better_keeps_the_signs():
    flipped = continual_summary((100 - np.array(MATRIX)).tolist(), [95, 90, 80], lower_is_better=True)
    assert flipped == {"final": 30, "forgetting": 10, "forward_transfer": 15, "future": 72.5}


def test_a_task_without_samples_is_not_a_zero():
    assert continual_summary([[None, 10], [None, 40]]) == {
        "final": 40,
        "forgetting": None,
        "forward_transfer": None,
        "future": 10,
    }


@pytest.mark.parametrize(("metric", "gap"), [("acc", 40), ("aued", -40)])
def test_cross_view_by_hand(metric, gap):
    scores = {
        StreamKey("test", "ego"): {metric: {"final": 70, "forgetting": 1}},
        StreamKey("test", "exo"): {metric: {"final": 30, "forgetting": 5}},
    }
    expected = {"within_view": 70, "unseen_view": 30, "gap": gap, "unseen_forgetting": 5}
    assert cross_view_summary(scores, ["ego"], ["aued"]) == {"test": {metric: expected}}
    assert cross_view_summary(scores, ["ego", "exo"], ["aued"])["test"][metric]["gap"] is None


def test_a_stage_that_was_not_scored_gives_no_forgetting():
    summary = continual_summary([[None] * 3, *MATRIX[1:]], BEFORE)
    assert summary == {"final": 70, "forgetting": None, "forward_transfer": None, "future": None}
