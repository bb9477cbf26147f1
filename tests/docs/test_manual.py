"""The manual's examples."""

import importlib
import json
import pkgutil
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest

import ce4l_avalanche
from ce4l_avalanche import cli
from ce4l_avalanche.data.simulate.folder import demo_folder
from ce4l_avalanche.experiment.config.catalogue import OURS
from ce4l_avalanche.experiment.config.loading import load_settings

from helpers import ROOT, need_download, results, run_arguments

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(language):
    """test_tutorials.py follows the tutorials."""
    pages = [page for page in PAGES if not page.name.startswith("tutorial")]
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [(page.name, block) for page in pages for block in pattern.findall(page.read_text(encoding="utf-8"))]


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    """The demo stands in for the real data."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/EgoExoLearn").symlink_to(demo_folder())
    (tmp_path / "examples").symlink_to(ROOT / "examples")


@pytest.mark.parametrize(("page", "code"), blocks("python"), ids=lambda value: value[:15])
@pytest.mark.slow
def test_python_examples_run(page, code, ce4l, in_process):
    if "new_video.pt" in code:
        ce4l("run", "--gin=gin/vista_seg.gin", "--epochs=1", "--bind=ContinualSegmentation.layers=1")
        shutil.copy(next(demo_folder().glob("i3d*/*.pt")), "new_video.pt")
    if "model.pt2" in code:
        ce4l("export", "runs/segmentation/vista/ego+exo/seed0")
    names = {}
    exec(re.sub(r"train_epochs=\d+", "train_epochs=1", code), names)
    assert "strategy" not in names or names["strategy"].clock.train_exp_counter >= 2


@pytest.mark.slow
def test_commands_parse_and_their_settings_load(ce4l):
    lines = [line for _, block in blocks("sh") for line in block.splitlines() if line.startswith("ce4l ")]
    assert len(lines) > 20
    Path("tuned/er").mkdir(parents=True)
    Path("tuned/er/best.gin").write_text("include 'gin/scenarios/recognition.gin'\ninclude 'gin/methods/er.gin'")
    for words in (shlex.split(line, comments=True)[1:] for line in lines):
        arguments = cli.make_parser().parse_args(words)
        if words[0] == "run" and not arguments.earlier:
            assert not load_settings(arguments.gin, arguments.bind).unused
        elif words[0] == "grid" and arguments.slurm:  # It names LaViLa's weights, which are not here.
            assert "lavila.pth: weights file is missing" in ce4l(*words, "--dry-run", code=2)
        elif words[0] == "grid" and not arguments.status:
            assert "pending" in ce4l(*words, "--dry-run", "--data=data/EgoExoLearn", "--seeds=0")


@pytest.mark.slow
def test_gin_examples_run(data, tmp_path, ce4l, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "shrink.py").write_text(next(code for _, code in blocks("python") if "ShrinkPlugin" in code))
    methods = []
    for number, (_, text) in enumerate(blocks("gin")):
        out = tmp_path / str(number)
        (tmp_path / "example.gin").write_text(text)
        ce4l(*run_arguments("segmentation", "er", demo_folder(), out, "--gin=example.gin", epochs=1))
        methods.append(results(out)["method"])
    assert methods == ["cumulative", "vista", "vista", "shrink", "er"]


def test_the_example_tables(tmp_path, ce4l):
    (tmp_path / "features").mkdir()
    for name in ("videos.csv", "segments.csv"):
        (tmp_path / name).write_text(blocks(f"csv {name}")[0][1])
    for video in ("tea1", "tea2"):
        np.save(tmp_path / "features" / f"{video}.npy", np.ones((45, 3)))
    assert "segmentation: can run" in ce4l("check", tmp_path)


@pytest.mark.slow
def test_the_site_builds_strictly_and_finds_every_public_name_and_gin_name(tmp_path):
    """A strict build fails on a link or an anchor that leads nowhere."""
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "-q", "-d", tmp_path / "site"], cwd=ROOT, check=True)
    index = json.loads((tmp_path / "site/search/search_index.json").read_text(encoding="utf-8"))["docs"]
    found = {entry["location"].rpartition(".")[2] for entry in index}
    packages = [name for _, name, _ in pkgutil.iter_modules(ce4l_avalanche.__path__) if name != "__main__"]
    modules = [importlib.import_module(f"ce4l_avalanche.{name}") for name in packages]
    public = {name for module in modules for name in getattr(module, "__all__", ())}
    assert (public | set(OURS)) - found == {"Naive", "JointTraining"}
    assert any("--tune N" in entry["text"] for entry in index if entry["title"] == "ce4l compare")


@pytest.mark.slow
def test_the_notebook_compares_methods_and_teaches_a_class():
    need_download("timm/resnet18.a1_in1k")
    notebook = nbformat.read(ROOT / "docs/notebook.ipynb", as_version=4)
    nbclient.execute(notebook, cwd=".")
    printed = "".join(output.get("text", "") for output in notebook.cells[-2].outputs)
    before, after = printed.split("After:")
    assert "yellow" not in before and after.count("yellow") == 3
    horizon, finetune = (results(Path("comparison/runs/1MB", name, "all/seed0")) for name in ("horizon", "finetune"))
    assert horizon["headline"]["value"] > finetune["headline"]["value"]
