"""`ce4l tune`."""

import os
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest
from pytest import approx

from ce4l_avalanche.experiment import run
from ce4l_avalanche.experiment.studies import launcher
from ce4l_avalanche.experiment.studies.grid import Cell
from ce4l_avalanche.experiment.studies.tuning import Tuning

from helpers import ROOT, SHRINK, edit, logged, results

FILES = ["gin/scenarios/recognition.gin", "gin/methods/joint.gin"]
RATE = "--space=ContinualRecognition.lr=loguniform(1e-5, 1e-1)"


def tune(data, out, *more, holdout=True):
    binds = [*SHRINK["recognition"][1:2], *["Run.holdout=0.5"] * holdout]
    options = [*(f"--gin={file}" for file in FILES), *(f"--bind={bind}" for bind in binds)]
    return ["tune", *options, f"--data={data}", f"--out={out}", "--epochs=6", "--device=cpu", *more]


@pytest.mark.slow
def test_a_search_side_by_side_and_its_best_file_in_run_and_grid(data, tmp_path, ce4l):
    out = tmp_path / "tuned"
    ce4l(*tune(data, out, RATE, "--space=ContinualRecognition.hidden=[8, 16]", "--trials=4", "--jobs=2"))
    trials = [results(out / "trials" / str(number)) for number in range(4)]
    assert all(set(trial["scores"]) == {"val_ego", "val_exo"} for trial in trials)
    assert not [tag for tag, _ in logged(out / "trials/0") if "test" in tag]
    scores = [np.mean([stream["top1"]["final"] for stream in trial["scores"].values()]) for trial in trials]
    assert [trial["score"] for trial in results(out, "tune.json")["trials"]] == approx(scores) and len(set(scores)) > 1

    final = run(out / "best.gin", out=tmp_path / "final")
    assert final["scores"] == results(tmp_path / "final")["scores"] and set(final["scores"]) == {"test_ego", "test_exo"}
    assert final["settings"] == trials[np.argmax(scores)]["settings"] | {"Run.holdout": None, "Run.val_only": False}
    grid = ["grid", "--methods", out / "best.gin", "--seeds", 0, 1, "--out", tmp_path / "grid", "--dry-run"]
    assert "2 runs: 2 pending" in ce4l(*grid) and "2 runs" in ce4l(*grid, "--scenarios=recognition")
    assert "Leave out --scenarios" in ce4l(*grid, "--scenarios=planning", code=2)
    assert "ncm.gin names no scenario" in ce4l(*grid, "--methods", out / "best.gin", "ncm", code=2)
    edit(out / "best.gin", "Run.views = None", "Run.views = 'ego'")
    assert "tuned/ego/seed1" in ce4l(*grid)


@pytest.mark.slow
def test_test_videos_have_no_say(own, tmp_path, ce4l, in_process):
    ce4l(*tune(own, tmp_path / "before", RATE, "--trials=2"))
    for file in own.glob("features/*2.npy"):
        np.save(file, -np.load(file))
    ce4l(*tune(own, tmp_path / "after", RATE, "--trials=2"))
    assert results(tmp_path / "before", "tune.json")["trials"] == results(tmp_path / "after", "tune.json")["trials"]


@pytest.mark.slow
def test_tuning_on_the_only_held_out_split_is_named(own, tmp_path, ce4l, in_process):
    assert "Score it on test" in ce4l(*tune(own, tmp_path / "with_test", RATE, "--trials=1"))
    (own / "videos.csv").write_text((own / "videos.csv").read_text().replace(",test", ",val"))
    printed = ce4l(*tune(own, tmp_path / "val", RATE, "--trials=1", holdout=False))
    assert "flatters" in printed and "Score it on val" in printed
    assert "flatters" in (tmp_path / "val/best.gin").read_text()
    assert "flatters" not in ce4l(*tune(own, tmp_path / "holdout", RATE, "--trials=1"))


@pytest.mark.slow
def test_a_resumed_search_equals_an_unbroken_one(data, tmp_path, ce4l, in_process, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    ce4l(*tune(data, tmp_path / "whole", RATE, "--trials=3"))
    ce4l(*tune(data, tmp_path / "broken", RATE, "--trials=1"))
    with monkeypatch.context() as patch:
        patch.setattr(Tuning, "_record", interrupt)
        ce4l(*tune(data, tmp_path / "broken", RATE, "--trials=3"), code=130)
    shutil.rmtree(tmp_path / "broken/trials/0")
    printed = ce4l(*tune(data, tmp_path / "broken", RATE, "--trials=3"))
    assert "Trial 0" not in printed and "Trial 1" in printed
    assert results(tmp_path / "broken", "tune.json") == results(tmp_path / "whole", "tune.json")
    assert "a different search" in ce4l(*tune(data, tmp_path / "broken", RATE, "--seed=1"), code=2)


@pytest.mark.parametrize(("better", "sign"), [("higher", -1), ("lower", 1)])
def test_the_search_closes_in_on_an_optimum(tmp_path, better, sign):
    tuning = Tuning(tmp_path, [], [], [], {}, ["A.x=uniform(0, 1)"], None)
    tuning._seed = 0
    search = {"better": better, "trials": []}
    for _ in range(30):
        params = tuning._suggest(search)
        search["trials"].append({"params": params, "state": "finished", "score": sign * abs(params["A.x"] - 0.8)})
    assert np.median([abs(trial["score"]) for trial in search["trials"][-15:]]) < 0.15  # Random draws give 0.3.


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--space=ContinualRecognition.lr=loguniform(0, 1)"], "above 0"),
        (["--space=ContinualRecognition.lr=normal(0, 1)"], "write Name.param="),
        (["--space=ContinualRecognition.lr=uniform(-1, 1)"], "lr is -1"),
        (["--space=ContinualRecognition.hidden=uniform(4, 8)"], "hidden"),
        (["--space=VISTAPlugin.rank=int(1, 8)"], "VISTAPlugin"),
        (["--space=Run.seed=int(1, 8)"], "cannot be tuned"),
        (["--space=Run.epochs=int(1, 8)"], "no effect"),
        ([RATE, RATE], "twice"),
        ([RATE, "--metric=edit"], "top1"),
    ],
)
def test_a_bad_search_is_refused_before_any_trial(data, tmp_path, ce4l, more, message):
    assert message in ce4l(*tune(data, tmp_path / "out", *more), code=2) and not (tmp_path / "out").exists()


def test_without_val_it_asks_for_a_holdout(data, tmp_path, ce4l):
    assert "Run.holdout=0.2" in ce4l(*tune(data, tmp_path, RATE, holdout=False), code=2)


@pytest.mark.slow
def test_no_choice_is_tried_twice(data, tmp_path, ce4l, in_process):
    space = ["--space=ContinualRecognition.hidden=int(1, 3)", "--space=Recipe.clip=[1.0, 2.0]"]
    assert "no more than 6 trials" in ce4l(*tune(data, tmp_path, *space, "--trials=9", "--epochs=1"))
    tried = [tuple(trial["params"].values()) for trial in results(tmp_path, "tune.json")["trials"]]
    assert sorted(tried) == [(hidden, f"Recipe.clip={clip}") for hidden in (1, 2, 3) for clip in (1.0, 2.0)]


def test_a_killed_trial_runs_again_and_a_failed_one_does_not(data, tmp_path, ce4l, in_process, monkeypatch):
    call, codes = Cell.__call__, {"1": launcher.KILLED, "2": 1}
    with monkeypatch.context() as patch:
        patch.setattr(
            Cell, "__call__", lambda cell, launch: call(cell, lambda *a: codes.get(cell.out.name) or launch(*a))
        )
        assert "1 trials were killed" in ce4l(*tune(data, tmp_path, RATE, "--trials=3"), code=1)
    ce4l(*tune(data, tmp_path, RATE, "--trials=3"))
    assert [trial["state"] for trial in results(tmp_path, "tune.json")["trials"]] == ["finished", "finished", "failed"]


@pytest.mark.parametrize(
    ("cause", "state"), [("exit 1: ", "running"), ("exit -9: killed", "running"), ("exit 1: ce4l: NaN", "failed")]
)
def test_a_stored_search_took_a_killed_trial_for_failed(tmp_path, cause, state):
    folder = shutil.copytree(ROOT / "tests/stored/format2/search", tmp_path / "search")
    edit(folder / "tune.json", '"finished"', '"failed"')
    (folder / "trials/0/failed.txt").write_text(f"{cause}\n")
    assert Tuning(folder, [], [], [], {}, [], None)._stored()["trials"][0]["state"] == state


def test_a_server_that_dies_is_replaced(tmp_path, monkeypatch):
    answering = "import sys\nfor line in sys.stdin: print('exit 0', flush=True)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    monkeypatch.setattr(
        launcher, "_start_server", lambda _: subprocess.Popen([sys.executable, "-c", answering], **pipes)
    )
    with launcher.launching(1, 2, use_gpus=False) as launch:
        os.kill(launch._servers[0].pid, signal.SIGKILL)
        assert [launch([], tmp_path / "log") for _ in range(2)] == [launcher.KILLED, 0]
