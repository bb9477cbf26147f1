"""What the first release stored, or a program written against it, must work today."""

import importlib
import inspect
import os
import re
import shutil
import sys
from operator import attrgetter

import pytest
import torch

from ce4l_avalanche.arguments import make_parser
from ce4l_avalanche.benchmarks import ContinualPlanning
from ce4l_avalanche.data.fingerprint import digest
from ce4l_avalanche.data.layouts import open_layout
from ce4l_avalanche.data.simulate.folder import demo_folder
from ce4l_avalanche.experiment import CheckpointPlugin, load_run
from ce4l_avalanche.experiment.config.catalogue import OURS
from ce4l_avalanche.experiment.config.checks import bindable
from ce4l_avalanche.experiment.diagnosis.scenarios import named_scenario
from ce4l_avalanche.training import DERpp

from helpers import ROOT, assert_holds, finish, logged, make, need_download, results, shared

STORED = ROOT / "tests/stored/format1"
VIDEOS = ["t1_ego2", "t0_ego2", "t2_exo2"]


def names(folder):
    return sorted(path.name for path in (STORED / folder).iterdir())


def assert_predicts_as_stored(folder, files):
    assert_holds(load_run(folder).predict(files, question="What is done?"), results(folder, "predictions.json"))


@pytest.fixture
def files(data):
    return [data / "features" / f"{name}.npy" for name in VIDEOS]


@pytest.mark.parametrize("name", names("finished"))
@pytest.mark.slow
def test_a_finished_run_predicts_and_is_scored_again_from_its_checkpoint(name, data, files, tmp_path, ce4l):
    folder = shutil.copytree(STORED / "finished" / name, tmp_path / name)
    stored = results(folder)
    assert_predicts_as_stored(folder, files)
    assert "already finished" in ce4l("run", f"--gin={folder}/config.gin", f"--data={data}", f"--out={folder}")
    (folder / "results.json").unlink()
    finish(ce4l, folder, data, stored)


@pytest.mark.parametrize("name", names("stopped"))
def test_a_run_stopped_in_mid_task_ends_as_the_unbroken_one(name, data, files, tmp_path, ce4l):
    folder = shutil.copytree(STORED / "stopped" / name, tmp_path / name)
    finish(ce4l, folder, data, results(folder, "unbroken.json"))
    assert_predicts_as_stored(folder, files)
    assert max(logged(folder).values()) == 1


def test_a_run_of_a_users_plugin_predicts_without_it_and_resumes_with_it(data, files, tmp_path, ce4l, monkeypatch):
    folder = shutil.copytree(STORED / "plugin/run", tmp_path / "run")
    monkeypatch.delitem(sys.modules, "shrink", raising=False)
    assert_predicts_as_stored(folder, files)
    monkeypatch.syspath_prepend(STORED / "plugin")
    stored = results(folder)
    (folder / "results.json").unlink()
    finish(ce4l, folder, data, stored)


def test_a_checkpoint_from_a_users_loop(data):
    benchmark = ContinualPlanning(data, hidden=4, relation=4, lr=0.3)
    strategy = make(DERpp, benchmark, epochs=2, weight=0.25)
    checkpoint = CheckpointPlugin(STORED / "loop/checkpoint.safetensors")
    assert checkpoint.restore(strategy, benchmark.train_stream) == 1
    strategy.plugins.remove(checkpoint)
    strategy.train(benchmark.train_stream[1:])
    expected = torch.tensor(results(STORED / "loop", "unbroken.json")["head.last.bias"])
    torch.testing.assert_close(strategy.model.head.last.bias.detach(), expected, atol=1e-4, rtol=0)


def test_routers_on_a_stored_run(data, tmp_path, ce4l):
    folder = shutil.copytree(STORED / "finished/planning-vista", tmp_path / "run")
    stored = results(folder, "routers.json")
    ce4l("routers", folder, f"--data={data}")
    assert_holds(results(folder, "routers.json"), stored)


def test_one_report_of_them_all(tmp_path, ce4l):
    folder = shutil.copytree(STORED / "finished", tmp_path / "runs")
    ce4l("report", folder)
    text = (folder / "report/report.md").read_text("utf-8")
    assert "Left out" not in text and "aued: final average (lower is better)" in text
    for name in names("finished"):
        headline = next(iter(results(folder / name)["scores"]["test_ego"].values()))
        assert f"{headline['final']:.2f}" in text


def test_a_grid_knows_its_finished_runs_and_finishes_the_other(data, tmp_path, ce4l, in_process):
    folder = shutil.copytree(STORED / "grid", tmp_path / "grid")
    for config in folder.rglob("config.gin"):
        config.write_text(config.read_text().replace("'example'", repr(str(data))))
    assert "3 runs: 2 finished, 1 interrupted" in ce4l("grid", "--status", f"--out={folder}")
    binds = [f"--bind=ContinualRecognition.{bind}" for bind in ("hidden=4", "relation=4", "lr=0.02")]
    grid = ["grid", "--scenarios=recognition", "--methods", "finetune", "er", "--epochs=2", "--device=cpu", *binds]
    grid += ["--sweep=ERPlugin.replay_ratio=[0.25, 0.5]", f"--data={data}", f"--out={folder}"]
    assert "3 runs: 2 finished, 1 interrupted" in ce4l(*grid, "--status")
    assert "4 runs: 4 finished" in ce4l(*grid, "--methods=er", "--seeds", "0", "1")
    ce4l("report", folder)
    text = (folder / "report/report.md").read_text("utf-8")
    # Old and new runs share one table, and are averaged.
    assert text.count("\n## ") == 1 and re.search(r"ER \(.*ratio=0.25\)\S* \| [*\d.]+ ±", text)


def test_extracted_features_and_a_run_on_them(tmp_path, ce4l):
    need_download("timm/resnet18.a1_in1k")
    folder = shutil.copytree(STORED / "extracted", tmp_path / "copy")
    data = folder / "data"
    for video in (data / "videos").iterdir():  # git keeps no time stamps.
        os.utime(video, ns=(0, results(data / "features", f"{video.stem}.json")["source"][1]))
    assert "3 up to date" in ce4l("extract", data, "--encoder=timm/resnet18.a1_in1k", "--fps=2")
    assert_predicts_as_stored(folder / "run", [data / "videos/b.mp4", data / "features/c.npy"])
    stored = results(folder / "run")
    (folder / "run/results.json").unlink()
    finish(ce4l, folder / "run", data, stored)


def test_features_extracted_in_format_2(tmp_path, ce4l):
    data = shutil.copytree(STORED.parent / "format2/extracted", tmp_path / "copy")
    command = ("extract", data, "--encoder=footage:WindowReader")
    assert "3 up to date" in ce4l(*command)
    # Video a has 25 frames in its first second, and 5 in each later one.
    assert [segment.span.start for segment in open_layout(data).segments().items[:2]] == [0, 5]
    assert open_layout(data).segments().items[1].span.stop > 28
    stored = (data / "features/a.npy").read_bytes()
    (data / "features/a.npy").unlink()
    ce4l(*command)
    assert (data / "features/a.npy").read_bytes() == stored


@pytest.mark.parametrize("release", ["format1", "format2"])
def test_public_names_keep_their_arguments_and_defaults(release):
    for name, released in results(STORED.parent / release, "signatures.json").items():
        package, _, inside = name.partition(".")
        public = attrgetter(inside)(importlib.import_module(f"ce4l_avalanche.{package}"))
        today = inspect.signature(public.__init__ if isinstance(public, type) else public).parameters
        defaults = {p.name: None if p.default is p.empty else repr(p.default) for p in today.values()}
        assert {argument: defaults.get(argument, "gone") for argument in released} == released, name


def test_flags_and_gin_names_stay():
    released = results(STORED.parent / "format2", "names.json")
    commands = next(action.choices for action in make_parser()._actions if action.choices)
    for command, flags in released["flags"].items():
        assert set(flags) <= set(commands[command]._option_string_actions)
    for part, settings in released["gin"].items():
        assert set(settings) <= set(bindable(OURS[part]))


@pytest.mark.parametrize(("name", "stored"), results(STORED, "digests.json").items(), ids=lambda value: str(value)[:12])
@pytest.mark.slow
def test_the_same_records_have_the_same_digest(name, stored, data):
    folder = {"example": data, "demo": demo_folder()}.get(name) or shared(name)
    assert {scenario: digest(named_scenario(scenario).read(open_layout(folder))) for scenario in stored} == stored
