"""A setting's role is declared on its argument, and every command goes by it."""

import pytest

from ce4l_avalanche import Role
from ce4l_avalanche.experiment.config.catalogue import OURS
from ce4l_avalanche.experiment.config.checks import bindable
from ce4l_avalanche.experiment.config.loading import load_settings
from ce4l_avalanche.experiment.store.folder import RunFolder
from ce4l_avalanche.reporting.settings import sort_settings

from helpers import ROOT, results, run_arguments

KINDS = Role.PROBLEM | Role.CHOICE | Role.REPEAT | Role.RECORD | Role.INCIDENTAL
PARTS = """
import torch
from typing import Annotated
from ce4l_avalanche import Role
from ce4l_avalanche.benchmarks import ContinualRecognition
from ce4l_avalanche.training import Method

class Mine(ContinualRecognition):
    def __init__(self, data=None, *, cut=1, depth: Annotated[int, Role.CHOICE] = 1, hidden=4, lr=0.1, **options):
        super().__init__(data, hidden=hidden, lr=lr, relation=4, **options)

class Plugin(Method):
    def __init__(self, weight=1, pace: Annotated[int, Role.GOES_ON] = 1, log: Annotated[str, Role.INCIDENTAL] = "a"):
        super().__init__()

class Noise(Method):
    def __init__(self, draw: Annotated[int, Role.REPEAT] = 0):
        super().__init__()
        self.draw = draw

    def after_training_exp(self, strategy, **kwargs):
        strategy.model.head.last.bias.data[:] = 100 * (torch.arange(9) == 0) * (1 - 2 * self.draw)
"""


@pytest.fixture
def mine(data, tmp_path):
    (tmp_path / "declaring.py").write_text(PARTS)
    lines = ["import declaring", "Run.scenario = @Mine", "Run.method = 'mine'", "Run.plugins = [@Plugin]"]
    (tmp_path / "mine.gin").write_text("\n".join([*lines, "Run.epochs = 1", f"Run.data = {str(data)!r}"]))
    return tmp_path / "mine.gin"


def test_every_shipped_setting_has_one_kind_of_role():
    seen = set()
    for file in [*ROOT.glob("gin/scenarios/*.gin"), *ROOT.glob("gin/methods/*.gin"), *ROOT.glob("gin/datasets/*.gin")]:
        roles = load_settings(
            [*["gin/vista_seg.gin"] * (file.parent.name == "methods"), "gin/methods/er.gin", file]
        ).roles()
        assert all(len(role & KINDS) == 1 for role in roles.values()), file
        seen |= set(roles)
    assert {f"Run.{name}" for name in bindable(OURS["Run"])} <= seen and len(seen) > 150


@pytest.mark.parametrize("release", ["format1", "format2"])
def test_a_stored_run_sorts_its_settings_as_a_new_one_does(release):
    for config in (ROOT / "tests/stored" / release).glob("finished/*/config.gin"):
        stored = RunFolder(config.parent).read_results()
        today = {name: role.words() for name, role in load_settings([config]).roles().items()}
        assert sort_settings(stored) == sort_settings(stored | {"roles": today}), config


def test_a_users_arguments_take_the_usual_role_unless_they_declare_one(mine):
    roles = load_settings([mine], ["Mine.head=@AttentiveProbe", "Recipe.optimizer=@SGD", "SGD.lr=1"]).roles()
    assert roles["Mine.cut"] == Role.PROBLEM
    assert roles["Mine.depth"] == Role.CHOICE
    assert roles["Mine.hidden"] == roles["AttentiveProbe.heads"] == Role.CHOICE | Role.TRAINING
    assert roles["Mine.lr"] == roles["SGD.lr"] == Role.CHOICE | Role.GOES_ON | Role.TRAINING
    assert roles["Plugin.weight"] == Role.CHOICE | Role.METHOD == roles["Plugin.pace"] & ~Role.GOES_ON


def test_resuming_going_on_tuning_and_reports_follow_a_users_roles(mine, tmp_path, ce4l, in_process):
    first = ["run", "--gin", mine, "--bind=Run.tasks=['a']", "--out", tmp_path / "runs/first"]
    ce4l(*first)
    assert results(tmp_path / "runs/first", "run.json")["roles"]["Plugin.pace"] == ["choice", "goes_on", "method"]
    assert "already finished" in ce4l(*first, "--bind=Plugin.log='b'")
    going_on = ["run", "--from", tmp_path / "runs/first", "--import=declaring", "--out", tmp_path / "second"]
    assert "Plugin.weight: was 1, now 2" in ce4l(*going_on, "--bind=Plugin.weight=2", code=2)
    ce4l(*going_on, "--bind=Plugin.pace=2")

    tune = ["tune", "--gin", mine, "--bind=Run.holdout=0.5", "--trials=1", "--out", tmp_path / "search"]
    assert "Role.CHOICE" in ce4l(*tune, "--space=Mine.cut=[1, 2]", code=2)
    ce4l(*tune, "--space=Mine.depth=[1, 2]")

    for name, sections in (("depth", 1), ("cut", 2)):
        ce4l(*first[:-1], tmp_path / "runs" / name, f"--bind=Mine.{name}=2")
        ce4l("report", tmp_path / "runs")
        assert (tmp_path / "runs/report/report.md").read_text("utf-8").count("\n## ") == sections


def test_a_users_repeats_are_averaged(mine, tmp_path, ce4l):
    for draw in "01":
        binds = "--bind=Run.plugins=[@Noise]", f"--bind=Noise.draw={draw}", "--epochs=10"
        ce4l("run", "--gin", mine, *binds, "--out", tmp_path / "runs" / draw)
    first, second = (results(tmp_path / "runs" / draw)["headline"]["value"] for draw in "01")
    ce4l("report", tmp_path / "runs")
    text = (tmp_path / "runs/report/report.md").read_text("utf-8")
    assert f"{(first + second) / 2:.1f} ± {abs(first - second) / 2:.1f}" in text and first != second
    assert "Seeds 0 (Noise.draw=0), 0 (Noise.draw=1)" in text and "Left out" not in text


@pytest.mark.parametrize(
    "more",
    [
        ["--space=Run.shots=[1, 5]"],
        ["--space=Run.shots=[1]"],
        ["--space=Run.blur=uniform(0.1, 0.5)"],
        ["--space=Run.online=[4, 8]"],
        ["--space=Run.later_views=['ego', 'exo']"],
        ["--space=Run.order_seed=int(1, 8)"],
        ["--space=Run.score_every=[1, 2]"],
        ["--space=Run.workers=[0, 1]"],
        ["--space=ContinualSegmentation.evaluator=['mstcn', 'egoexolearn']"],
        ["--space=ContinualSegmentation.background=[0, 1]"],
        ["--space=ce4l_avalanche.benchmarks.ContinualSegmentation.stride=[1, 2]"],
        ["--bind=Run.stream=@ByClass()", "--space=ByClass.step=[2, 9]"],
        ["--bind=Run.stream=@s/ByClass()", "--bind=s/ByClass.step=%STEP", "--space=STEP=[2, 9]"],
    ],
    ids=lambda more: more[-1],
)
def test_a_search_cannot_choose_an_easier_problem(data, tmp_path, ce4l, more):
    _, *options = run_arguments("segmentation", "finetune", data, tmp_path / "out", "--bind=Run.holdout=0.5", *more)
    assert "cannot be tuned" in ce4l("tune", *options, code=2) and not (tmp_path / "out").exists()


def test_any_learning_rate_may_change_as_a_run_goes_on(data, tmp_path, ce4l):
    ce4l(*run_arguments("skill", "finetune", data, tmp_path / "old", "--bind=Run.tasks=['a']", epochs=1))
    ce4l("run", "--from", tmp_path / "old", "--bind=ContinualSkill.attention_lr=0.002", "--out", tmp_path / "new")
    assert results(tmp_path / "new")["settings"]["ContinualSkill.attention_lr"] == 0.002


@pytest.mark.parametrize("bind", ["VISTAPlugin.new_classes=True", "VISTAPlugin.lr=0.5", "ContinualRecognition.lr=0.5"])
def test_only_routing_changes_without_training(data, tmp_path, ce4l, bind):
    ce4l(*run_arguments("recognition", "vista", data, tmp_path, "--bind=Run.tasks=['a']", epochs=1))
    assert f"{bind.partition('=')[0]}: was" in ce4l("routers", tmp_path, f"--bind={bind}", code=2)
    assert not (tmp_path / "routers.json").exists()
