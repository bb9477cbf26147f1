"""Streams against hand-worked cases, and the scores that go with them."""

from collections import Counter

import numpy as np
import pytest
import torch
from avalanche.core import SupervisedPlugin
from avalanche.training import JointTraining, Naive
from pytest import approx

from ce4l_avalanche import InputError, training
from ce4l_avalanche.benchmarks import ByClass, ByColumn, ByView, Stream
from ce4l_avalanche.benchmarks.streams import task_order
from ce4l_avalanche.data import Records, Segment
from ce4l_avalanche.evaluation import segmentation_scores
from ce4l_avalanche.experiment import load_run

from helpers import (
    METHODS,
    SCENARIOS,
    interrupt_at,
    logged,
    make,
    read_csv,
    results,
    run_arguments,
    run_stream,
    same,
    shared,
    weights,
    write_csv,
)

recognition = SCENARIOS["recognition"]
segmentation = SCENARIOS["segmentation"]


def items(benchmark, stream, task=None):
    return [
        benchmark.items[row] for name, rows in benchmark.rows[stream].items() if task in (None, name) for row in rows
    ]


def add_column(folder, name, value_of):
    header, *rows = read_csv(folder / "videos.csv")
    write_csv(folder / "videos.csv", [[*header, name], *([*row, value_of(row[0])] for row in rows)])


def test_tcds_order_on_ucf101():
    names = shared("labels/ucf101/ucf101_label_map.txt").read_text().split()
    by_ascii = sorted(names)
    assert by_ascii != names
    clips = [Segment("t", "exo", "train", None, None, None, label, "") for label in range(101)]
    assigned = ByClass(first=51, step=10, order=1000).assign(Records(clips, by_ascii), None, seed=5)
    order = [names[label] for label in np.random.RandomState(1000).permutation(101)]
    assert order[:3] == [names[37], names[97], names[56]]
    groups = [{by_ascii[clip.label] for clip in assigned.items if clip.task == task} for task in assigned.tasks]
    assert groups == [set(order[:51]), *(set(order[start : start + 10]) for start in range(51, 101, 10))]
    assert assigned.tasks[:2] == ["classes 1-51", "classes 52-61"]


def test_by_class_in_a_given_order(data):
    benchmark = recognition(data, stream=ByClass(first=3, step=2, order=["step_8", 0, 4, 1, 2, 7]))
    assert benchmark.tasks == ["classes 1-3", "classes 4-5", "class 6"]
    for stream in ("train", "test_exo", "test"):
        assert [set(task.dataset.targets) for task in benchmark.streams[stream]] == [{8, 0, 4}, {1, 2}, {7}]
    assert {item.label for item in items(benchmark, "excluded_test_ego")} == {3, 5, 6}
    assert (benchmark.n_classes, benchmark.n_experiences, benchmark.n_classes_per_exp) == (9, 3, [3, 2, 1])
    assert len(benchmark.test_stream[0].dataset) == 2 * len(benchmark.test_ego_stream[0].dataset) == 24


def test_the_average_incremental_accuracy_pools_the_classes_so_far(data):
    benchmark = recognition(data, stream=ByClass(first=5, step=2, order=3))
    strategy = make(Naive, benchmark, epochs=4)
    by_hand = []
    for number, task in enumerate(benchmark.train_stream):
        strategy.train(task)
        strategy.eval(benchmark.test_stream)
        strategy.model.eval()
        seen = [sample for earlier in benchmark.test_stream[: number + 1] for sample in earlier.dataset]
        by_hand.append(100 * np.mean([strategy.model(x[None]).argmax() == y for x, y, _ in seen]))
    entry = strategy.evaluator.results()["scores"]["test"]["top1"]
    assert entry["incremental"] == approx(by_hand)
    assert entry["average_incremental"] == approx(np.mean(by_hand))
    assert by_hand[-1] == approx(entry["pooled"]) != entry["final"]


def test_by_task_it_averages_the_tasks_so_far(data):
    benchmark = recognition(data)
    entry = run_stream(make(Naive, benchmark, epochs=3), benchmark)["scores"]["test_ego"]["top1"]
    assert entry["average_incremental"] == approx(np.mean([np.mean(r[: t + 1]) for t, r in enumerate(entry["matrix"])]))


def test_segmentation_by_class_hides_other_frames_and_pools_whole_videos(data):
    benchmark = segmentation(data, stream=ByClass(step=4, order=list(range(9))))
    for task, classes in zip(benchmark.train_stream, ({0, 1, 2, 3}, {4, 5, 6, 7}, {8}), strict=True):
        assert {label for _, y, _ in task.dataset for label in y.tolist()} == classes | {-100}
    found = run_stream(make(METHODS["horizon"], benchmark, viterbi=False), benchmark)["scores"]["test_ego"]
    whole = segmentation(data)
    expected = run_stream(make(METHODS["horizon"], whole, viterbi=False), whole)["scores"]["test_ego"]
    for metric, entry in expected.items():
        assert found[metric]["pooled"] == approx(entry["pooled"])
        assert found[metric]["label_only_pooled"] == approx(entry["label_only_pooled"])


def test_unlabelled_frames_count_for_nothing():
    scores = segmentation_scores([[1, 1, 5, 6, 1, 2, 7]], [[1, 1, -100, -100, 1, 1, -100]], unlabelled=-100)
    assert (scores["acc"], scores["edit"], scores["f1@50"]) == (75, approx(200 / 3), 80)


def test_a_task_whose_frames_the_stride_skips_does_not_make_the_loss_nan(data):
    output = torch.randn(1, 2, 3, 9, requires_grad=True)
    loss = segmentation(data).criterion(output, torch.full((1, 3), -100))
    loss.backward()
    assert loss == 0 and not output.grad.any()


@pytest.mark.parametrize("scenario", ["recognition", "skill", "planning", "association", "qa"])
def test_by_view(data, scenario):
    benchmark = SCENARIOS[scenario](data, stream=ByView(["Exo", "ego"]))
    assert [{item.view for item in items(benchmark, "train", task)} for task in benchmark.tasks] == [{"exo"}, {"ego"}]
    entry, *_ = run_stream(make(Naive, benchmark), benchmark, ["test"])["scores"]["test"].values()
    assert entry["final"] == approx(np.mean(entry["matrix"][1]))
    assert not [note for note in benchmark.notes if "no sample" in note]


@pytest.mark.parametrize("scenario", ["recognition", "segmentation", "anticipation", "grounding"])
def test_by_a_column(own, scenario):
    add_column(own, "Person ID", lambda name: "P10" if name.startswith("t0") else "P9")
    benchmark = SCENARIOS[scenario](own, stream=ByColumn("person id"), tasks=["P9", "P10"])
    usual = SCENARIOS[scenario](own, tasks=["a", "b", "c"])
    for stream in ("train", "test_ego"):
        a, b, c = map(len, usual.rows[stream].values())
        assert [len(task.dataset) for task in benchmark.streams[stream]] == [b + c, a]


def test_a_stream_of_ones_own(data):
    class ByLength(Stream):
        def task_of(self, item, columns):
            return "long" if item.seconds[1] - item.seconds[0] > 1 else "short"

        def arrange(self, tasks, seed):
            return ["short", "long"]

    benchmark = recognition(data, stream=ByLength())
    assert [{item.span.stop - item.span.start for item in items(benchmark, "train", t)} for t in benchmark.tasks] == [
        {2},
        {3, 4},
    ]


def test_later_views(data):
    benchmark = recognition(data, later_views="exo")
    views = [{item.view for item in items(benchmark, "train", task)} for task in benchmark.tasks]
    assert views == [{"ego", "exo"}, {"exo"}, {"exo"}]


def test_the_order_seed_moves_the_order_alone(data):
    first, second, reordered = recognition(data), recognition(data, seed=1), recognition(data, order_seed=1)
    assert first.tasks != reordered.tasks == second.tasks
    assert same(weights(first.make_model()), weights(reordered.make_model()))


@pytest.mark.parametrize("seed", range(3))
def test_shots_and_blur(data, seed):
    whole = recognition(data, seed=seed)
    few = recognition(data, seed=seed, shots=3)
    assert Counter(item.label for item in items(few, "train")) == dict.fromkeys(range(9), 3)
    blurred = recognition(data, seed=seed, blur=0.25)
    assert sorted(blurred.training_rows()) == sorted(whole.training_rows())
    for task in whole.tasks:
        assert len(set(whole.rows["train"][task]) - set(blurred.rows["train"][task])) == 12
    assert few.rows["test_ego"] == blurred.rows["test_ego"] == whole.rows["test_ego"]
    assert few.fingerprint == blurred.fingerprint == recognition(data).fingerprint
    assert few.rows["train"] != recognition(data, seed=seed + 1, order_seed=seed, shots=3).rows["train"]
    entry = run_stream(make(Naive, blurred), blurred)["scores"]["test_ego"]["top1"]
    assert entry["incremental"][0] == entry["matrix"][0][0]


@pytest.mark.parametrize("scenario", ["recognition", "segmentation", "skill_rn", "planning", "association", "qa"])
@pytest.mark.slow
def test_holdout_takes_whole_videos(own, scenario):
    if scenario == "skill_rn":  # It needs more training videos.
        videos = [[f"v{n}", "a", "ego", "test" if n > 9 else "train", 2] for n in range(12)]
        write_csv(own / "videos.csv", [["video", "task", "view", "split", "fps"], *videos])
        pairs = [[f"v{n}", f"v{m}", f"v{(n + m) % 10}"] for n in range(12) for m in range(n)]
        write_csv(own / "pairs.csv", [["better", "worse", "reference"], *pairs])
        for name, *_ in videos:
            np.save(own / "features" / f"{name}.npy", np.ones((4, 12), np.float32))
    benchmark = SCENARIOS[scenario](own, holdout=0.3)
    trained = {
        span.file for item in items(benchmark, "train") for span in (*item.spans(), *getattr(item, "references", ()))
    }
    every = {span.file for item in items(SCENARIOS[scenario](own), "train") for span in item.spans()}
    assert len(every - trained) == (3 if scenario == "skill_rn" else 6)
    for item in items(benchmark, "val"):
        assert {span.file for span in (*item.spans(), *getattr(item, "references", ()))} - trained
    assert SCENARIOS[scenario](own, holdout=0.3, seed=1).fingerprint == benchmark.fingerprint
    assert run_stream(make(Naive, benchmark), benchmark, ["val_ego"])["scores"]["val_ego"]


def test_holdout_takes_whole_groups(own):
    add_column(own, "group", lambda name: name[-1])
    benchmark = recognition(own, holdout=0.5)
    takes = [{item.video.name[-1] for item in items(benchmark, stream)} for stream in ("train", "val")]
    assert sorted(map(sorted, takes)) == [["0"], ["1"]]


@pytest.mark.parametrize(
    ("scenario", "options", "message"),
    [
        ("skill", {"stream": ByClass()}, "have no class"),
        ("qa", {"shots": 2}, "have no class"),
        ("planning", {"stream": ByClass()}, "no meaning for planning"),
        ("recognition", {"stream": ByClass(first=10)}, "there are 9"),
        ("recognition", {"stream": ByClass(order=["step0"])}, "Did you mean 'step_0'"),
        ("recognition", {"stream": ByClass}, "with the brackets"),
        ("recognition", {"stream": ByColumn("person")}, "no column 'person'"),
        ("recognition", {"stream": ByView(), "later_views": "exo"}, "no meaning"),
        ("recognition", {"views": "ego", "later_views": "exo"}, "has no view 'exo'"),
        ("recognition", {"blur": 0.2, "tasks": ["a"]}, "only one"),
        ("recognition", {"holdout": 20}, "a share"),
        ("skill", {"stream": ByColumn("video")}, "do not share one video"),
    ],
)
def test_a_stream_with_no_meaning_is_refused(data, scenario, options, message):
    with pytest.raises(InputError, match=message):
        SCENARIOS[scenario](data, **options)


def test_online_is_one_pass_with_an_anytime_curve(data):
    benchmark = recognition(data, online=20, views="ego")
    assert [len(piece.dataset) for piece in benchmark.train_stream] == [20, 4] * 3
    assert sorted(row for piece in benchmark.train_stream for row in piece.dataset.rows) == sorted(
        benchmark.training_rows()
    )
    strategy = make(METHODS["horizon"], benchmark)
    by_hand = []
    for number, piece in enumerate(benchmark.train_stream):
        strategy.train(piece)
        strategy.eval(benchmark.test_exo_stream)
        so_far = benchmark.test_exo_stream[: number // 2 + 1]
        by_hand.append(100 * np.mean([strategy.model(x[None]).argmax() == y for t in so_far for x, y, _ in t.dataset]))
    entry = strategy.evaluator.results()["scores"]["test_exo"]["top1"]
    assert [samples for samples, _ in entry["anytime"]] == [20, 24, 44, 48, 68, 72]
    assert entry["anytime_auc"] == approx(np.average(by_hand, weights=[20, 4] * 3))
    assert len(entry["matrix"]) == 3 and entry["final"] == approx(by_hand[-1])


def test_the_schedule_runs_over_a_tasks_pieces(data):
    class Rates(SupervisedPlugin, list):
        def after_update(self, strategy, **kwargs):
            self.append(strategy.optimizer.param_groups[0]["lr"])

    found = []
    for options in ({}, {"online": 4}):
        benchmark = SCENARIOS["planning"](data, **options)
        found.append(Rates())
        make(Naive, benchmark, batch=4, plugins=found[-1:]).train(benchmark.train_stream)
    assert found[0] == found[1] and len(set(found[0])) == 3


def test_joint_training_takes_an_online_stream_whole(data):
    benchmark = recognition(data, online=8)
    assert len(run_stream(make(JointTraining, benchmark), benchmark)["scores"]["test_ego"]["top1"]["matrix"]) == 1


def test_afd_probes_once_a_task_online(data, monkeypatch):
    benchmark = SCENARIOS["qa"](data, online=24, tasks=["a", "b"])
    probes = []
    monkeypatch.setattr(training.AFDPlugin, "grow", lambda *_: probes.append(1))
    make(training.AFD, benchmark).train(benchmark.train_stream)
    assert (len(benchmark.train_stream), len(probes)) == (4, 2)


@pytest.mark.parametrize("method", ["derpp", "vista", "ewc"])
@pytest.mark.slow
def test_an_online_run_resumes_exactly(data, tmp_path, ce4l, monkeypatch, method):
    def arguments(out):
        return run_arguments("recognition", method, data, tmp_path / out, "--bind=Run.online=16", epochs=7)

    assert "one pass" in ce4l(*arguments("whole"))
    interrupt_at(5, monkeypatch)
    ce4l(*arguments("broken"), code=130)
    assert "Resuming after 1 tasks" in ce4l(*arguments("broken"))
    whole = results(tmp_path / "whole")
    assert results(tmp_path / "broken")["scores"] == whole["scores"]
    assert len(whole["scores"]["test_ego"]["top1"]["anytime"]) == 9 and whole["settings"]["Run.epochs"] == 1
    assert logged(tmp_path / "broken") == logged(tmp_path / "whole")


@pytest.mark.pictures
@pytest.mark.slow
def test_a_stream_from_gin_is_named_everywhere(data, tmp_path, ce4l):
    binds = ["--bind=Run.stream=@ByClass()", "--bind=ByClass.first=5", "--bind=ByClass.step=4"]
    for order in (0, 1):
        arguments = run_arguments("segmentation", "horizon", data, tmp_path / f"{order}", *binds)
        printed = ce4l(*arguments, f"--bind=Run.order_seed={order}", "--verbose")
    assert "by class (first 5, step 4): classes 1-5, classes 6-9" in printed
    found = results(tmp_path / "1")
    assert found["stream"]["classes"] != results(tmp_path / "0")["stream"]["classes"]
    assert list(found["scores"]) == ["test", "test_ego", "test_exo"]
    assert {("stream/text_summary", 0), ("test_by_task/acc/classes 6-9", 2)} <= set(logged(tmp_path / "1"))
    assert not [tag for tag, _ in logged(tmp_path / "1") if "eval_phase" in tag]
    assert "already finished" in ce4l("run", f"--gin={tmp_path}/1/config.gin", f"--out={tmp_path}/1")
    assert "ByClass.step" in ce4l(*arguments, "--bind=Run.order_seed=1", "--bind=ByClass.step=2", code=2)
    assert load_run(tmp_path / "1").predict(data / "features/t0_ego2.npy")[0]["segments"]
    ce4l("report", tmp_path)
    report = (tmp_path / "report/report.md").read_text(encoding="utf-8")
    assert report.count("by class (first 5, step 4)") == 1
    assert all(words in report for words in ("0, 0 (order 1)", "classes 6-9", "average incremental"))


def test_task_orders():
    assert [task_order(list("1345"), seed) for seed in (0, 1, 42)] == [list("4531"), list("5413"), list("3514")]
    assert task_order(list("12345678"), 2) == list("52734861")
    for count in range(3, 9):
        assert len({tuple(task_order(list("abcdefgh"[:count]), seed)) for seed in range(3)}) == 3
    assert task_order(["only"], 2) == ["only"]
