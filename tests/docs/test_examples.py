"""The four example parts, each through every command, as a user's would go."""

import ast
import importlib
import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from pytest import approx

from ce4l_avalanche import testing
from ce4l_avalanche.experiment import load_run
from ce4l_avalanche.experiment.store.checkpoint_file import read_checkpoint

from helpers import ROOT, exit_code, interrupt_at, read_csv, results, same, start_command

EXAMPLES = ROOT / "examples"
RECOGNITION = "gin/scenarios/recognition.gin"
RUNS = {
    "bigru": (EXAMPLES / "bigru.gin", "gin/methods/vista.gin", "segments"),
    "anchor": (RECOGNITION, EXAMPLES / "anchor.gin", "label"),
    "length": (EXAMPLES / "length.gin", "gin/methods/er.gin", "rows"),
    "one_json": (RECOGNITION, "gin/methods/er.gin", "label"),
}


def as_json(own, root):
    """The same data for the example layout."""
    shutil.copytree(own / "features", root / "features")
    segments = read_csv(own / "segments.csv")[1:]
    videos = [
        {"id": name, "task": task, "view": view, "split": split}
        | {"segments": [[float(start), float(end), label] for video, start, end, label in segments if video == name]}
        for name, task, view, split, _ in read_csv(own / "videos.csv")[1:]
    ]
    (root / "dataset.json").write_text(json.dumps({"fps": 2, "videos": videos}))
    return root


def example(name):
    spec = importlib.util.spec_from_file_location(name, EXAMPLES / f"{name}.py")
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
    return sys.modules[name]


@pytest.mark.parametrize("name", RUNS)
def test_it_is_short_and_imports_only_public_names(name):
    text = (EXAMPLES / f"{name}.py").read_text()
    assert len(text.splitlines()) < 50
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("ce4l_avalanche"):
            assert node.module.count(".") <= 1
            assert {alias.name for alias in node.names} <= set(importlib.import_module(node.module).__all__)
        assert not (isinstance(node, ast.Attribute) and node.attr.startswith("_") and node.attr != "__init__")


@pytest.mark.parametrize("name", RUNS)
@pytest.mark.slow
def test_through_check_run_resume_predict_grid_and_report(name, data, tmp_path, ce4l, monkeypatch, request):
    if name != "one_json":  # Its module reaches a grid's processes by --import, and the others by their gin files.
        request.getfixturevalue("in_process")
    scenario, method, answer = RUNS[name]
    folder = as_json(data, tmp_path / "json") if name == "one_json" else data
    module = f"--import={EXAMPLES / name}.py"
    checked = ce4l("check", folder, module)
    assert "recognition: can run" in checked and ("length: can run" in checked) == (name == "length")
    assert ("one JSON file layout" in checked) == (name == "one_json")

    options = [f"--data={folder}", "--epochs=3", "--device=cpu", *[module] * (name == "one_json")]
    run = ["run", f"--gin={scenario}", f"--gin={method}", "--bind=Run.checkpoint_minutes=0", *options]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    ce4l(*run, f"--out={whole}")
    state = read_checkpoint(whole / "checkpoint.safetensors")
    interrupt_at(state["clock"]["train_iterations"] // 2 + 1, monkeypatch)
    ce4l(*run, f"--out={broken}", code=130)
    assert "Resuming after 1 tasks and 1 epochs" in ce4l("run", f"--gin={broken}/config.gin", f"--out={broken}")
    assert same(state["model"], read_checkpoint(broken / "checkpoint.safetensors")["model"])

    printed = ce4l("predict", whole, data / "features/t0_ego2.npy", module, f"--out={tmp_path}")
    assert answer in json.loads(printed.splitlines()[0])

    grid = ["grid", f"--scenarios={scenario}", f"--methods={method}", *options, f"--out={tmp_path}/grid"]
    assert "1 runs: 1 finished" in ce4l(*grid)
    (in_grid,) = (tmp_path / "grid").rglob("results.json")
    assert results(in_grid.parent)["scores"] == results(whole)["scores"]
    assert "1 runs: 1 finished" in ce4l(*grid, "--status")

    ce4l("report", tmp_path / "grid")
    headline = next(iter(results(whole)["scores"]["test_ego"].values()))
    assert f"{headline['final']:.2f}" in (tmp_path / "grid/report/report.md").read_text("utf-8")


@pytest.mark.slow
def test_in_a_new_process_a_run_needs_its_import_and_its_config_repeats_it(data, tmp_path, ce4l):
    def command(*arguments):
        return exit_code(start_command(*arguments, log=tmp_path / "log", folder=tmp_path))

    files = f"--gin={EXAMPLES}/bigru.gin", "--gin=gin/methods/finetune.gin"
    ce4l("run", *files, f"--data={data}", "--epochs=1", "--device=cpu", f"--out={tmp_path}/first")
    assert command("predict", "first", data / "features/t0_ego2.npy") == 2
    assert "add --import bigru" in (tmp_path / "log").read_text()
    assert command("run", "--gin=first/config.gin", "--out=second") == 0
    assert results(tmp_path / "second")["scores"] == results(tmp_path / "first")["scores"]


def test_the_layout_gives_what_the_tables_give(data, tmp_path, ce4l):
    folders = {"tables": data, "json": as_json(data, tmp_path / "data")}
    for name, folder in folders.items():
        files = "--gin=gin/scenarios/segmentation.gin", "--gin=gin/methods/horizon.gin", "--bind=HorizonPlugin.size=64"
        ce4l("run", *files, f"--data={folder}", f"--import={EXAMPLES}/one_json.py", f"--out={tmp_path / name}")
    tables, from_json = (results(tmp_path / name) for name in folders)
    assert tables["scores"] == from_json["scores"] and tables["data"]["fingerprint"] == from_json["data"]["fingerprint"]


def test_the_methods_storage_is_counted_from_its_state(data, tmp_path, ce4l):
    ce4l(
        "run", f"--gin={RECOGNITION}", f"--gin={EXAMPLES}/anchor.gin", f"--data={data}", "--epochs=1", "--out", tmp_path
    )
    cost = results(tmp_path)["cost"]
    assert cost["storage_floats"] == cost["parameters"] > 0


@pytest.mark.slow
def test_a_lower_is_better_metric_in_forgetting_and_in_the_report(data, tmp_path, ce4l):
    for method in ("finetune", "horizon"):
        files = f"--gin={EXAMPLES}/length.gin", f"--gin=gin/methods/{method}.gin"
        ce4l("run", *files, f"--data={data}", "--views=ego", "--epochs=2", f"--out={tmp_path / method}")
    found = results(tmp_path / "finetune")
    ego, exo = (found["scores"][stream]["mae"] for stream in ("test_ego", "test_exo"))
    errors = np.array(ego["matrix"])
    assert ego["forgetting"] == approx(np.mean([errors[2, task] - errors[task:2, task].min() for task in (0, 1)]))
    assert found["cross_view"]["test"]["mae"]["gap"] == approx(exo["final"] - ego["final"])

    # The lengths are 2 to 4 rows, so a regression that works is within 1.5, and one read as class scores is not.
    assert results(tmp_path / "horizon")["scores"]["test_ego"]["mae"]["final"] < 1.5
    ce4l("report", tmp_path)
    cells = pd.read_csv(tmp_path / "report/report.csv")
    final = cells[(cells.table == "mae: final average (lower is better)") & (cells.column == "ego → test_ego")]
    rivals = final[final.row != "label only"]
    assert rivals["mean"].nunique() == 2 and rivals[rivals.best]["mean"].tolist() == [rivals["mean"].min()]


def test_after_your_own_import_a_run_opens_in_python(data, tmp_path, ce4l):
    files = f"--gin={EXAMPLES}/bigru.gin", "--gin=gin/methods/finetune.gin"
    ce4l("run", *files, f"--data={data}", "--epochs=1", "--out", tmp_path)
    head = load_run(tmp_path).model.head
    assert type(head) is sys.modules["bigru"].BiGRU and head.gru.hidden_size == 32
    assert torch.equal(head.last.bias, read_checkpoint(tmp_path / "checkpoint.safetensors")["model"]["head.last.bias"])


@pytest.mark.slow
def test_the_examples_keep_their_contracts(data, tmp_path):
    testing.check_head(example("bigru").BiGRU, dense=True)
    testing.check_method(example("anchor").AnchorPlugin)
    testing.check_scenario(example("length").SegmentLength, data)
    testing.check_layout(example("one_json").OneJson, as_json(data, tmp_path))
