"""What the second release stored must open, resume, predict and report as it did."""

import json
import shutil

import numpy as np
import pytest
import torch
from pytest import approx

from ce4l_avalanche.benchmarks import ByClass, ContinualRecognition
from ce4l_avalanche.experiment import CheckpointPlugin, continue_run, load_run
from ce4l_avalanche.training import ER

from helpers import (
    ROOT,
    SHRINK,
    assert_holds,
    finish,
    logged,
    make,
    results,
    without,
    write_awkward_data,
    write_own_data,
)

STORED = ROOT / "tests/stored/format2"
VIDEOS = ["t1_ego2", "t0_ego2", "t2_exo2"]
TINY = ["ContinualRecognition.hidden=4", "ContinualRecognition.relation=4", SHRINK["recognition"][-1]]


def names(folder):
    return sorted(path.name for path in (STORED / folder).iterdir())


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    return write_awkward_data(tmp_path_factory.mktemp("awkward"))


def assert_predicts_as_stored(folder, data):
    files = [data / "features" / f"{name}.npy" for name in VIDEOS]
    assert_holds(load_run(folder).predict(files, question="step 0"), results(folder, "predictions.json"))


@pytest.mark.parametrize("name", names("finished"))
@pytest.mark.slow
def test_a_finished_run_predicts_and_is_scored_again(name, data, awkward, tmp_path, ce4l):
    data = awkward if name.startswith("awkward") else data
    folder = shutil.copytree(STORED / "finished" / name, tmp_path / name)
    stored = results(folder)
    assert_predicts_as_stored(folder, data)
    (folder / "results.json").unlink()
    finish(ce4l, folder, data, stored)


def test_a_stored_run_still_takes_arr_0_of_several_arrays(own, tmp_path, ce4l):
    for file in list((own / "features").iterdir()):
        np.savez(file.with_suffix(".npz"), np.load(file), times=np.arange(3))
        file.unlink()
    folder = shutil.copytree(STORED / "stopped/ranpac", tmp_path / "run")
    finish(ce4l, folder, own, results(folder, "unbroken.json"))
    assert load_run(STORED / "finished/ncm").predict(own / "features/t0_ego2.npz")[0]["label"]


@pytest.mark.parametrize("name", names("stopped"))
def test_a_stopped_run_ends_as_the_unbroken_one(name, data, awkward, tmp_path, ce4l):
    data = awkward if name.startswith("awkward") else data
    folder = shutil.copytree(STORED / "stopped" / name, tmp_path / name)
    finish(ce4l, folder, data, results(folder, "unbroken.json"))
    assert_predicts_as_stored(folder, data)
    assert max(logged(folder).values()) == 1


def test_the_command_that_made_a_run_resumes_it(awkward, tmp_path, ce4l):
    """Today its class order would be ambiguous."""
    folder = shutil.copytree(STORED / "finished/awkward_by_index", tmp_path / "run")
    stored = results(folder)
    (folder / "results.json").unlink()
    binds = [*TINY, "Run.stream=@ByClass()", "ByClass.step=2", "ByClass.order=[9, 8, 1, 2]"]
    files = ["--gin=gin/scenarios/recognition.gin", "--gin=gin/methods/ncm.gin"]
    ce4l("run", *files, *(f"--bind={bind}" for bind in binds), "--epochs=2", "--data", awkward, "--out", folder)
    assert_holds(results(folder)["scores"], stored["scores"])


@pytest.mark.parametrize("method", names("continued"))
def test_a_continued_run_resumes_and_its_parent_goes_on_again(method, data, tmp_path, ce4l, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED / "continued" / method, tmp_path / method))
    child = tmp_path / method / "child"
    stored = results(child)
    assert_predicts_as_stored(child, data)
    (child / "results.json").unlink()
    if method == "horizon":  # Its label-only score came from the new task's labels alone, and is now unknown.
        for entry in (scores["top1"] for scores in stored["scores"].values()):
            entry |= {"label_only": None, "label_only_pooled": None, "label_only_by_task": [None] * 3}
    finish(ce4l, child, data, stored)
    again = continue_run("parent", data, "again")
    for stream, scores in stored["scores"].items():
        assert again["scores"][stream]["top1"]["matrix"] == scores["top1"]["matrix"]


def test_a_stored_parent_that_replays_notices_other_labels(tmp_path, ce4l):
    data = write_own_data(tmp_path / "data")
    (data / "segments.csv").write_text((data / "segments.csv").read_text().replace("step_3", "step_4", 1))
    going_on = ["run", "--from", STORED / "continued/er/parent", "--data", data, "--out", tmp_path / "new"]
    assert "has other segments or labels" in ce4l(*going_on, code=2)
    without(data, "t1_ego0")
    assert "t1_ego0.npy" in ce4l(*going_on, code=2)


def test_a_search_goes_on_with_its_objective_and_space(data, tmp_path, ce4l, in_process):
    folder = shutil.copytree(STORED / "search", tmp_path / "search")
    binds = [*TINY, "Run.stream=@ByClass()", "ByClass.first=7", "ByClass.step=2", "Run.holdout=0.5"]
    options = ["--gin=gin/scenarios/recognition.gin", "--gin=gin/methods/finetune.gin", "--epochs=2", "--device=cpu"]
    options += ["--space=Recipe.clip=loguniform(0.1, 10)", "--space=Run.shots=[2, 4]", f"--data={data}"]
    ce4l("tune", *options, *(f"--bind={bind}" for bind in binds), "--trials=3", "--out", folder)
    assert_holds(results(folder, "tune.json")["trials"], results(folder, "unbroken.json")["trials"])
    val = results(folder / "trials/2")["scores"]["val"]["top1"]
    assert results(folder, "tune.json")["trials"][2]["score"] != approx(val["pooled"])
    ce4l("run", "--gin", folder / "best.gin", "--out", tmp_path / "best")


@pytest.mark.slow
def test_a_grid_knows_its_runs_and_a_report_joins_them_with_new_ones(data, tmp_path, ce4l, in_process):
    folder = shutil.copytree(STORED / "grid", tmp_path / "grid")
    binds = [f"--bind={bind}" for bind in (*TINY, "Run.stream=@ByClass()", "ByClass.first=5", "ByClass.step=2")]
    grid = ["grid", "--scenarios=recognition", "--methods", "ncm", "er_ace", "--epochs=2", "--device=cpu", *binds]
    grid += [f"--data={data}", f"--out={folder}", "--seeds", 0, 1]
    assert "4 runs: 3 finished, 1 interrupted" in ce4l(*grid, "--status")
    assert "6 runs: 6 finished" in ce4l(*grid, 2)
    assert "6 runs: 6 finished" in ce4l(*grid, 2, "--status")
    ce4l("report", folder)
    text = (folder / "report/report.md").read_text("utf-8")
    pooled = [results(run)["scores"]["test"]["top1"]["pooled"] for run in folder.glob("*/ncm/all/*")]
    assert text.count("\n## ") == 1 and f"| NCM | **{np.mean(pooled):.1f} ± {np.std(pooled):.1f}** |" in text
    # ER-ACE's default has changed, so the new seed is not averaged with the stored ones.
    assert len(pooled) == 3 and all(f"| ER-ACE (mask\\_unseen={value})" in text for value in (True, False))


def test_one_report_of_them_all(tmp_path, ce4l):
    folder = shutil.copytree(STORED, tmp_path / "runs", ignore=shutil.ignore_patterns("stopped", "grid"))
    ce4l("report", folder)
    text = (folder / "report/report.md").read_text("utf-8")
    assert "Left out" not in text
    for name in names("finished"):
        headline = next(iter(results(folder / "finished" / name)["scores"]["test_ego"].values()))
        assert f"{headline['final']:.2f}" in text


def test_an_export_loads_and_is_written_again_in_its_place(data, tmp_path, ce4l):
    folder = shutil.copytree(STORED / "export", tmp_path / "export")
    rows = torch.from_numpy(np.load(data / "features/t0_ego2.npy"))
    before = torch.export.load(folder / "model.pt2").module()(rows), results(folder, "model.json")
    ce4l("export", STORED / "finished/ncm", "--out", folder)
    torch.testing.assert_close(torch.export.load(folder / "model.pt2").module()(rows), before[0])
    assert results(folder, "model.json") == before[1]


def test_routers_on_a_stored_run(data, tmp_path, ce4l):
    folder = shutil.copytree(STORED / "finished/new_classes", tmp_path / "run")
    stored = results(folder, "routers.json")
    ce4l("routers", folder, f"--data={data}")
    assert_holds(results(folder, "routers.json"), stored)


def test_a_run_on_extracted_features(tmp_path, ce4l):
    data = shutil.copytree(STORED / "extracted", tmp_path / "data")
    folder = shutil.copytree(STORED / "on_extracted", tmp_path / "run")
    found = load_run(folder, ["footage"]).predict([data / "videos/b.mp4", data / "features/c.npy"])
    assert_holds(found, results(folder, "predictions.json"))
    stored = results(folder)
    (folder / "results.json").unlink()
    finish(ce4l, folder, data, stored)


def test_a_checkpoint_from_a_users_loop(awkward):
    benchmark = ContinualRecognition(awkward, hidden=4, relation=4, lr=0.02, stream=ByClass(5, 2, 1993))
    strategy = make(ER, benchmark, epochs=2)
    model = strategy.model
    checkpoint = CheckpointPlugin(STORED / "loop/checkpoint.safetensors")
    assert checkpoint.restore(strategy, benchmark.train_stream) == 1
    strategy.plugins.remove(checkpoint)
    strategy.train(benchmark.train_stream[1:])
    expected = json.loads((STORED / "loop/unbroken.json").read_text())["head.last.bias"]
    assert model.head.last.bias.tolist() == approx(expected, abs=1e-4)
