"""Horizon's bridge between views, and VISTA's option for new classes."""

import shutil

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.testing import check_method
from ce4l_avalanche.training import VISTA, Horizon, HorizonPlugin, SPrompt, VISTAPlugin

from helpers import SCENARIOS, WIDTH, make, read_csv, results, run_arguments, run_stream, without, write_csv


@pytest.fixture
def turned(own):
    """Each exo video is its ego video, seen through a rotation. Task a moves in all the directions that matter."""
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH)))[0].astype(np.float32)
    for file in (own / "features").glob("*_ego*"):
        np.save(str(file).replace("_ego", "_exo"), np.load(file) @ rotation)
    header, *segments = read_csv(own / "segments.csv")
    ego = [row for row in segments if "_ego" in row[0]]
    write_csv(own / "segments.csv", [header, *ego, *([row[0].replace("_ego", "_exo"), *row[1:]] for row in ego[::-1])])
    header, *videos = read_csv(own / "videos.csv")
    write_csv(own / "videos.csv", [[*header, "Take"], *([*row, row[0][:2] + row[0][-1]] for row in videos)])
    return own


def later_ego(scores):
    return np.mean(next(iter(scores["scores"]["test_ego"].values()))["matrix"][-1][1:])


@pytest.mark.parametrize("scenario", ["recognition", "segmentation"])
@pytest.mark.parametrize("later_views", ["exo", "ego"])
def test_the_bridge_teaches_the_view_that_later_tasks_lack(turned, scenario, later_views):
    every_row = {"stride": 1} if scenario == "segmentation" else {}
    benchmark = SCENARIOS[scenario](turned, later_views=later_views, tasks=["a", "b", "c"], **every_row)
    lacking = "test_ego" if later_views == "exo" else "test_exo"
    found = []
    for bridge in (False, True):
        scores = run_stream(make(Horizon, benchmark, size=256, reach=0, growth=1, bridge=bridge), benchmark, [lacking])[
            "scores"
        ][lacking]
        found.append(np.mean(next(iter(scores.values()))["matrix"][-1][1:]))
    assert found[0] < 30 and found[1] > 70


def test_the_paired_task_may_come_last_or_in_pieces(turned):
    found = []
    for order, online in (([0, 1, 2], None), ([2, 1, 0], None), (range(6), 24)):
        benchmark = SCENARIOS["recognition"](turned, later_views="exo", online=online)
        strategy = make(Horizon, benchmark, size=128)
        strategy.train([benchmark.train_stream[place] for place in order if place < len(benchmark.train_stream)])
        found.append(strategy.model.slot.weights)
    assert_close(found[0], found[1], atol=1e-4, rtol=0)
    assert_close(found[0], found[2], atol=1e-3, rtol=0)


@pytest.mark.slow
def test_the_bridge_resumes_and_goes_on_with_new_classes(turned, tmp_path, ce4l):
    check_method(lambda: HorizonPlugin(size=64), [SCENARIOS["recognition"](turned, later_views="exo")])
    later = ["--bind=Run.later_views='exo'", "--bind=HorizonPlugin.size=256"]
    week = without(shutil.copytree(turned, tmp_path / "week"), "t0")
    ce4l(*run_arguments("recognition", "horizon", week, tmp_path / "old", *later, "--bind=Run.tasks=['b','c']"))
    ce4l("run", "--from", tmp_path / "old", "--data", turned, "--out", tmp_path / "new")
    ce4l(*run_arguments("recognition", "horizon", turned, tmp_path / "all", *later, "--bind=Run.tasks=['b','c','a']"))
    new, whole = load_run(tmp_path / "new"), load_run(tmp_path / "all")
    same_order = [whole.classes.index(name) for name in new.classes]
    assert_close(new.model.slot.weights, whole.model.slot.weights[:, same_order], atol=1e-3, rtol=0)


def test_later_views_without_takes_warns_and_other_takes_make_another_run(data, turned, tmp_path, ce4l):
    later = "--bind=Run.later_views='exo'"
    assert "a take column" in ce4l(*run_arguments("recognition", "horizon", data, tmp_path / "none", later))
    arguments = run_arguments("recognition", "horizon", turned, tmp_path / "run", later)
    assert "Warning" not in ce4l(*arguments)
    header, *videos = read_csv(turned / "videos.csv")
    write_csv(turned / "videos.csv", [header, *([*row[:-1], row[0]] for row in videos)])
    assert "different run" in ce4l(*arguments, code=2)


@pytest.mark.filterwarnings("ignore:later tasks bring")
@pytest.mark.parametrize("method", [VISTA, SPrompt])
@pytest.mark.parametrize("scenario", ["recognition", "segmentation"])
@pytest.mark.slow
def test_new_classes_are_learned_only_with_the_option(data, scenario, method):
    benchmark = SCENARIOS[scenario](data)
    found = []
    for new_classes in (False, True):
        torch.manual_seed(0)
        strategy = make(method, benchmark, epochs=12, batch=4, new_classes=new_classes, lr=0.03, bottleneck=1)
        found.append(later_ego(run_stream(strategy, benchmark)))
    assert found[0] < 20 and found[1] > 75


def test_a_frozen_head_and_new_classes_give_a_warning(data, own, tmp_path, ce4l):
    benchmark = SCENARIOS["recognition"](data)
    with pytest.warns(UserWarning, match="later tasks bring 6 new classes"):
        make(SPrompt, benchmark).train(benchmark.train_stream[0])
    assert "Warning: later tasks bring 6 new classes" in ce4l(
        *run_arguments("recognition", "vista", data, tmp_path / "a")
    )
    assert "VISTAPlugin.new_classes" in results(tmp_path / "a")["caveats"][0]
    by_view = "--bind=Run.stream=@ByView()"
    assert "Warning" not in ce4l(*run_arguments("recognition", "vista", data, tmp_path / "b", by_view))


@pytest.mark.slow
def test_the_option_resumes_and_grows(data, own, tmp_path, ce4l):
    benchmarks = [SCENARIOS[name](data) for name in ("planning", "segmentation")]
    check_method(lambda: VISTAPlugin(new_classes=True), benchmarks)
    option = "--bind=VISTAPlugin.new_classes=True"
    assert "Warning" not in ce4l(*run_arguments("recognition", "vista", without(own, "t0"), tmp_path / "old", option))
    ce4l("run", "--from", tmp_path / "old", "--data", data, "--out", tmp_path / "new", "--epochs=5")
    assert min(results(tmp_path / "new")["scores"]["test_ego"]["top1"]["matrix"][-1]) > 60
    assert len(load_run(tmp_path / "new").model.slot.readouts) == 3
    assert "has none" in ce4l(*run_arguments("skill", "vista", data, tmp_path / "skill", option), code=2)


def test_an_online_stream_keeps_the_seed_of_its_random_features(turned):
    strategy = make(Horizon, benchmark := SCENARIOS["recognition"](turned, seed=3, online=24), size=16)
    strategy.train(benchmark.train_stream[0])
    assert strategy.model.slot.arguments["seed"] == 3
