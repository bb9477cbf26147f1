"""One folder for several questions: other labels and splits, two classes, overlaps, and unseen tasks."""

import itertools

import numpy as np
import pytest
import torch
from pytest import approx
from sklearn import metrics

from ce4l_avalanche import InputError
from ce4l_avalanche.benchmarks import ContinualAnticipation, ContinualRecognition, ContinualSegmentation
from ce4l_avalanche.data.layouts import open_layout
from ce4l_avalanche.evaluation.metrics import class_scores

from helpers import OURS, make, read_csv, results, run_arguments, run_stream, write_csv


def add_column(table, name, value):
    header, *rows = read_csv(table)
    write_csv(table, [[*header, name], *([*row, value(number, row)] for number, row in enumerate(rows))])


@pytest.fixture
def mistakes(own):
    """Some samples of two classes are mistakes. Task c has none."""
    is_mistake = lambda number, row: row[3] in ("step_0", "step_4") and number % 4  # noqa: E731
    add_column(own / "segments.csv", "Is Mistake", lambda *row: "yes" if is_mistake(*row) else "no")
    return own


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.filterwarnings("ignore:y_pred contains classes")
def test_class_scores_are_scikit_learns(seed):
    rng = np.random.default_rng(seed)
    predicted, true = rng.integers(6, size=20).tolist(), rng.integers(4, size=20).tolist()
    expected = metrics.balanced_accuracy_score(true, predicted), metrics.f1_score(true, predicted, average="macro")
    assert list(class_scores(predicted, true).values()) == approx([100 * value for value in expected])


@pytest.mark.parametrize("positive", ["yes", "no"])
def test_two_classes_get_auc_and_ap_and_a_task_with_one_is_left_out(mistakes, tmp_path, ce4l, positive):
    binds = ["Run.label='is mistake'", "Run.metric='auc'", f"ContinualRecognition.positive={positive!r}"]
    printed = ce4l(*run_arguments("recognition", "er", mistakes, tmp_path / "run", *(f"--bind={b}" for b in binds)))
    run = results(tmp_path / "run")
    samples = results(tmp_path / "run", "test_predictions.json")["streams"]["test_ego"]

    def expected(function, tasks):
        sign = 1 if positive == "yes" else -1
        rows = [(s["true"][0][0] == (sign > 0), sign * s["odds"]) for s in samples if s["task"] in tasks]
        return 100 * function(*zip(*rows, strict=True))

    for name, function in (("auc", metrics.roc_auc_score), ("ap", metrics.average_precision_score)):
        entry = run["scores"]["test_ego"][name]
        assert entry["final"] == approx((expected(function, "a") + expected(function, "b")) / 2)
        assert entry["pooled"] == approx(expected(function, "abc"))
        assert entry["matrix"][-1][run["tasks"].index("c")] is None and entry["forgetting"] is not None
    assert run["headline"]["metric"] == "auc" and run["scores"]["test_ego"]["auc"]["label_only"] == 50
    assert "in test_ego, the mean of auc and of ap leaves out c, where it is undefined" in printed
    ce4l("report", tmp_path / "run")
    assert "leaves out c" in (tmp_path / "run/report/report.md").read_text("utf-8")


def test_balanced_weights_in_the_loss_and_in_a_regression(mistakes):
    plain, weighted = (ContinualRecognition(mistakes, label="is_mistake", class_weights=w) for w in (None, "balanced"))
    counts = torch.bincount(plain.samples.targets[plain.training_rows()])
    output, y = torch.randn(4, 2), torch.tensor([0, 1, 1, 0])
    each = torch.nn.functional.cross_entropy(output, y, reduction="none")
    assert weighted.loss(output, y) == approx((each * counts.sum() / (2 * counts[y])).mean())

    def called_mistakes(benchmark):
        strategy = make(OURS["horizon"], benchmark, penalty=30.0, readout="ridge")
        run_stream(strategy, benchmark)
        return sum(guess for task in strategy.evaluator.scores.outcomes["test_ego"].values() for guess, _ in task)

    assert called_mistakes(weighted) > called_mistakes(plain)


def test_a_label_or_a_split_from_videos_csv(own):
    add_column(own / "videos.csv", "other", lambda _, row: "test" if row[0].endswith("0") else "train")
    by_view = ContinualRecognition(own, label="View", split_column="other")
    assert by_view.classes == ["ego", "exo"]
    assert all(by_view.classes[item.label] == item.view for item in by_view.items)
    assert {item.video.name[-1] for item in by_view.items if item.split == "test"} == {"0"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "is_mistaken"}, "Did you mean 'is_mistake'"),
        ({"split_column": "splits"}, "no column named splits"),
        ({"positive": "step_0"}, "one of two classes"),
        ({"class_weights": {"step_11": 2}}, "Choose one of: step_0"),
        ({"class_weights": {"step_1": -2}}, "at least 0"),
        ({"label": "verb", "data": None}, "has one kind of label"),
    ],
)
def test_bad_choices_are_refused(mistakes, options, message):
    with pytest.raises(InputError, match=message):
        ContinualRecognition(**{"data": mistakes} | options).make_model()


def with_segments(own, spans):
    header, *rows = read_csv(own / "segments.csv")
    write_csv(own / "segments.csv", [header, *(["t0_ego0", *span] for span in spans), *rows[12:]])


@pytest.mark.parametrize(("rule", "expected"), [("later", "aabbaaccccc"), ("shorter", "aabbaaaaccc")])
def test_which_label_wins_an_overlap(own, rule, expected):
    with_segments(own, [(0, 4, "a"), (1, 2, "b"), (3, 8, "c"), (7, 9, "c")])
    benchmark = ContinualSegmentation(own, overlap=rule)
    labels = next(item.labels for item in benchmark.items if item.video.name == "t0_ego0")
    assert "".join(benchmark.classes[label] for label in labels[:18]) == expected + "c" * 7
    assert any(note.startswith("2 pairs of segments of different classes overlap") for note in benchmark.notes)


@pytest.mark.parametrize("seed", range(5))
def test_check_counts_every_overlap_and_names_the_option(own, ce4l, seed):
    rng = np.random.default_rng(seed)
    spans = {(int(s), int(s + rng.integers(1, 4)), str(rng.choice(["a", "b"]))) for s in rng.integers(8, size=12)}
    with_segments(own, spans)
    count = sum(a[2] != b[2] and a[0] < b[1] and b[0] < a[1] for a, b in itertools.combinations(spans, 2))
    printed = ce4l("check", own)
    assert f"{count} pairs of segments" in printed and "ContinualSegmentation.overlap = 'later'" in printed


def test_overlaps_of_one_class_merge_and_two_labels_on_a_span_are_noted(own):
    with_segments(own, [(0, 2, "a"), (1, 3, "a")])
    timelines = open_layout(own).timelines()
    assert [timelines.classes[label] for label in timelines.items[0].labels[:7]] == ["a"] * 6 + ["background"]
    with_segments(own, [(0, 2, "a"), (0, 2, "b")])
    assert any(note.startswith("1 spans have two labels") for note in ContinualRecognition(own).notes)


def test_a_perfect_anticipation_has_a_headline_of_100_outside_egoexolearn(data):
    assert ContinualAnticipation(data).headline[0] == "top5_recall_present"
    assert ContinualAnticipation().headline[0] == "top5_recall"


def test_each_unseen_kitchen_has_its_own_score(own, tmp_path, ce4l):
    add_column(own / "videos.csv", "kitchen", lambda _, row: row[1] + "_new" * (row[3] == "test"))
    binds = ["--bind=Run.stream=@ByColumn()", "--bind=ByColumn.name='kitchen'"]
    printed = ce4l(*run_arguments("recognition", "finetune", own, tmp_path / "run", *binds))
    streams = results(tmp_path / "run", "test_predictions.json")["streams"]
    ce4l("report", tmp_path / "run")
    page = (tmp_path / "run/report/report.md").read_text("utf-8").partition("never trained on")[2]
    for number, kitchen in enumerate(["a_new", "b_new", "c_new"]):
        right = [s["predicted"] == s["true"] for s in streams["test_ego"] if s["video"].startswith(f"t{number}")]
        assert results(tmp_path / "run")["held_out"]["test_ego"][kitchen]["top1"] == approx(100 * np.mean(right))
        assert f"unseen {kitchen}" in printed and f"| {100 * np.mean(right):.1f} |" in page


def test_tasks_of_very_different_sizes_show_the_pooled_score_too(own, data, tmp_path, ce4l):
    header, *rows = read_csv(own / "segments.csv")
    write_csv(own / "segments.csv", [header, *(r for r in rows if r[0] != "t0_ego2" or float(r[1]) < 4)])
    for folder, uneven in ((own, True), (data, False)):
        out = tmp_path / str(uneven)
        printed = ce4l(*run_arguments("recognition", "finetune", folder, out, "--views=ego"))
        pooled = results(out)["scores"]["test_ego"]["top1"]["pooled"]
        ce4l("report", out)
        page = (out / "report/report.md").read_text("utf-8")
        assert (f"{pooled:.2f} pooled" in printed) == ("Top-1, pooled" in page) == uneven


@pytest.mark.parametrize("scenario", ["recognition", "segmentation"])
def test_a_warning_where_training_ends_at_a_constant_guess(data, tmp_path, ce4l, scenario):
    for rate, warned in ((0.0, True), (0.02, False)):
        binds = [f"--bind=Continual{scenario.title()}.lr={rate}", "--bind=Run.tasks=['a']"]
        printed = ce4l(*run_arguments(scenario, "finetune", data, tmp_path / str(rate), *binds, epochs=8))
        assert ("loss of a constant guess" in printed) == bool(results(tmp_path / str(rate))["caveats"]) == warned


def test_no_warning_where_the_last_task_has_one_class(data, tmp_path, ce4l):
    binds = ["--bind=ContinualRecognition.lr=0", "--bind=Run.stream=@ByClass()", "--bind=ByClass.step=1"]
    assert "constant guess" not in ce4l(*run_arguments("recognition", "finetune", data, tmp_path / "run", *binds))


def test_balanced_weights_count_the_samples_of_an_earlier_run_too(data, tmp_path, ce4l):
    balanced = "--bind=ContinualRecognition.class_weights='balanced'"
    ce4l(*run_arguments("recognition", "ranpac", data, tmp_path / "whole", balanced, "--bind=RanPACPlugin.size=16"))
    ce4l("run", f"--gin={tmp_path}/whole/config.gin", "--bind=Run.tasks=['a']", f"--out={tmp_path}/first")
    ce4l("run", f"--from={tmp_path}/first", f"--out={tmp_path}/rest")
    whole, rest = (results(tmp_path / name, "run.json")["recipe"] for name in ("whole", "rest"))
    assert len(whole["classes"]) > 3 and whole["model"]["class_weights"] == rest["model"]["class_weights"]
