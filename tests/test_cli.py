"""Configuration, whole runs on the demo, and the installed package."""

import subprocess
import sys

import gin
import pytest
import torch
from avalanche.training import Naive

from ce4l_avalanche import InputError
from ce4l_avalanche.experiment.config.loading import load_settings
from ce4l_avalanche.training import VISTAPlugin

from helpers import ROOT, logged, read_csv, results, run_arguments, write_csv


def test_every_shipped_gin_file_loads_and_its_saved_config_repeats_it(tmp_path):
    files = list((ROOT / "gin").rglob("*.gin"))
    for file in files:
        settings = load_settings([file] if file.parent.name == "gin" else ["vista_seg.gin", file])
        (tmp_path / "config.gin").write_text(settings.gin())
        assert load_settings([tmp_path / "config.gin"]) == settings
    assert len(files) > 25 and not (ROOT / "gin/__init__.py").exists()
    assert "VISTAPlugin" not in gin.config_str()


def test_the_demo_schedule_applies_only_to_the_demo(monkeypatch):
    assert load_settings(["gin/vista_seg.gin"]).run.epochs < 20
    assert load_settings(["gin/vista_seg.gin"], ["Run.epochs=77"]).run.epochs == 77
    assert load_settings(["gin/vista_seg.gin"], data="anywhere").run.epochs == 150
    monkeypatch.setenv("CE4L_DATA", "anywhere")
    assert load_settings(["gin/vista_seg.gin"]).run.epochs == 150


def test_your_own_gin_file(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "my_method.py").write_text(
        "from ce4l_avalanche.training import LwFPlugin\nclass Gentle(LwFPlugin):\n    pass\n"
    )
    (tmp_path / "base.gin").write_text("include 'gin/vista_seg.gin'\nQ = 7\nVISTAPlugin.rank = %Q")
    text = "\ufeffinclude 'base.gin'\r\nimport my_method\r\nRun.plugins = [@VISTAPlugin, @Gentle]\r\nGentle.weight = 2"
    (tmp_path / "mine.gin").write_bytes(text.encode())
    settings = load_settings([tmp_path / "mine.gin"])
    assert (settings.arguments[VISTAPlugin]["rank"], settings.flat()["Gentle.weight"]) == (7, 2)
    assert settings.gin().startswith("import my_method\n")
    (tmp_path / "base.gin").write_text("include 'mine.gin'")
    with pytest.raises(InputError, match="leads back to it"):
        load_settings([tmp_path / "mine.gin"])
    (tmp_path / "base.gin").write_text("\n\nRun.epoch = 3")
    with pytest.raises(InputError, match=r"base.gin, line 3: unknown gin name 'Run.epoch'. Did you mean 'epochs'"):
        load_settings([tmp_path / "mine.gin"])


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--bind=VISTA.rank=3", "unknown gin name 'VISTA'. Did you mean 'VISTAPlugin'?"),
        ("--bind=VISTAPlugin.gama=3", "Did you mean 'gamma'?"),
        ("--bind=VISTAPlugin.rank='3'", "VISTAPlugin.rank is '3'. It must be int."),
        ("--bind=VISTAPlugin.rank=0", "rank is 0. It must be at least 1."),
        ("--bind=VISTAPlugin.router='best'", "Choose one of: subspace"),
        ("--bind=VISTAPlugin.weighted=true", "cannot be read as gin"),
        ("--bind=Run.tasks=[1,", "cannot be read as gin"),
        ("--bind=train/Run.epochs=3", "unknown scope 'train'"),
        ("--bind=epochs=3", "nothing uses %epochs"),
        ("--bind=ERPlugin.replay_ratio=0.5", "no run here uses ERPlugin"),
        ("--bind=Run.features='C:\\new'", "Use forward slashes"),
        ("--bind=Run.tasks=['a','z']", "has no task 'z'"),
        ("--views=ego+top", "has no view 'top' to train on. Choose from ego, exo."),
        ("--data=nowhere", "'nowhere' is not a folder"),
        ("--data=", "'' is not a folder"),
        ("--data=.", "not a known data layout"),
        ("--gin=gin/methods/vsta.gin", "Did you mean 'gin/methods/vista.gin'?"),
        ("--gin=gin/methods/afd.gin", "AFD needs a video-language scenario"),
        ("--epochs=0", "epochs is 0"),
    ],
)
def test_a_mistake_exits_2_before_anything_is_written(data, tmp_path, ce4l, argument, message):
    printed = ce4l(*run_arguments("recognition", "vista", data, tmp_path / "run", argument), code=2)
    assert message in printed.replace(str(ROOT) + "/", "") and not (tmp_path / "run").exists()


def test_cuda_is_not_silently_replaced(data, tmp_path, ce4l, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no CUDA device" in ce4l(*run_arguments("recognition", "vista", data, tmp_path, "--device=cuda"), code=2)


@pytest.mark.pictures
@pytest.mark.slow
def test_the_demo_says_simulated_everywhere(tmp_path, ce4l, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = ce4l("run", "--gin", "gin/vista_seg.gin", "--epochs=1", "--views=ego", "--bind=Run.tasks=[3, 1]")
    folder = tmp_path / "runs/segmentation/vista/ego/seed0"
    found, tags = results(folder), {tag for tag, _ in logged(folder) if not tag.startswith("_hparams_")}
    assert "SIMULATED" in printed and found["simulated"] and all(tag.startswith("simulated_") for tag in tags)
    expected = [
        "loss/train",
        "test_exo_by_task/edit/task3",
        "matrix/test_ego",
        "predictions/val_exo",
        "config/text_summary",
    ]
    assert {f"simulated_{tag}" for tag in [*expected, "router_residuals/subspace_distances"]} <= tags
    assert (found["format"], found["tasks"], found["views"]) == (3, ["task3", "task1"], "ego")
    ego, exo = (found["scores"][stream]["acc"] for stream in ("test_ego", "test_exo"))
    assert None not in [*ego.values(), *ego["before"], *ego["matrix"][0]]
    assert found["cross_view"]["test"]["acc"]["gap"] == ego["final"] - exo["final"]
    assert found["excluded"]["test_ego"]["tasks"] == ["task2", "task4", "task5"]


@pytest.mark.slow
def test_vista_learns_the_readmes_demo(tmp_path, ce4l):
    assert "Warning" not in ce4l("run", "--gin=gin/vista_seg.gin", "--out", tmp_path)
    assert results(tmp_path)["headline"]["value"] > 90


@pytest.mark.parametrize(
    "name", ["vista_skill", "vista_anticipation", "vista_planning", "vista_assoc", "afd_qa", "afd_grounding"]
)
@pytest.mark.slow
def test_the_other_demos(tmp_path, ce4l, name):
    ce4l("run", f"--gin=gin/{name}.gin", "--epochs=1", "--bind=Run.tasks=[1, 3]", "--out", tmp_path)
    assert results(tmp_path)["simulated"] and len(results(tmp_path)["scores"]) >= 2


@pytest.mark.slow
def test_simulated_features_stay_marked_and_overwrite_nothing(tmp_path, ce4l):
    ce4l("simulate", tmp_path / "sim", "--scenario=planning", "--dim=4")
    (tmp_path / "sim/SIMULATED.json").unlink()
    (tmp_path / "sim/clip_features_5fps").rename(tmp_path / "moved")
    ce4l(
        *run_arguments(
            "planning", "finetune", tmp_path / "sim", tmp_path / "run", f"--features={tmp_path}/moved", epochs=1
        )
    )
    assert results(tmp_path / "run")["simulated"]
    assert "already holds other files" in ce4l("simulate", tmp_path / "run", code=2)


@pytest.mark.slow
def test_one_seed_gives_one_result(data, tmp_path, ce4l):
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        ce4l(*run_arguments("segmentation", "er", data, tmp_path / name, f"--seed={seed}"))
    checkpoints = [results(tmp_path / name)["scores"] for name in "abc"]
    assert checkpoints[0] == checkpoints[1] != checkpoints[2]


def test_a_task_with_no_test_video_scores_null(own, tmp_path, ce4l):
    for table in ("videos.csv", "segments.csv"):
        write_csv(own / table, [row for row in read_csv(own / table) if row[0] != "t1_exo2"])
    ce4l(*run_arguments("recognition", "vista", own, tmp_path / "run", "--bind=Run.tasks=['a', 'b', 'c']"))
    scores = results(tmp_path / "run")["scores"]["test_exo"]["top1"]
    first, missing, last = scores["matrix"][-1]
    assert missing is None and scores["final"] == (first + last) / 2


def test_help_and_the_metric_functions_do_not_import_torch():
    code = "import sys; from ce4l_avalanche import cli, evaluation; cli.make_parser(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_run_says_what_it_changed_and_what_it_ignored(data, tmp_path, ce4l):
    (tmp_path / "mine.gin").write_text("ERPlugin.memory_ratio = 0.5\nVISTAPlugin.router = 'oracle'")
    arguments = run_arguments("recognition", "vista", data, tmp_path / "run", f"--gin={tmp_path}/mine.gin")
    printed = ce4l(*arguments)
    assert "mine.gin, line 1 has no effect" in printed and "an oracle that is told the task" in printed
    assert "VISTAPlugin.router=oracle" in ce4l(*arguments, "--verbose")
    assert "Give a folder" in ce4l("simulate", tmp_path / "mine.gin", code=2)


@pytest.mark.parametrize("name", ["vista_seg", "vista_skill", "vista_anticipation", "vista_planning"])
def test_the_gin_files_and_the_library_have_the_same_defaults(name):
    for method in (ROOT / "gin/methods").glob("*.gin"):
        settings = load_settings([f"{name}.gin", method], data="anywhere")
        assert all(v == settings.defaults()[k] for k, v in settings.flat().items() if not k.startswith("Run."))


def test_lack_of_memory_and_a_mistyped_home_get_a_message(data, tmp_path, ce4l, monkeypatch):
    for option in ("--data", "--out", "--gin", "--features"):
        assert "~nosuchuser" in ce4l(
            *run_arguments("recognition", "er", data, tmp_path, f"{option}=~nosuchuser/x"), code=2
        )
    monkeypatch.setattr(Naive.__mro__[1], "backward", lambda _: torch.empty(2**50))
    assert "out of memory" in ce4l(*run_arguments("recognition", "finetune", data, tmp_path), code=1)
