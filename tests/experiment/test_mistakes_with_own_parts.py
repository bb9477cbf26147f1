"""The slips that are easy to make with one's own parts on the command line."""

import sys

import pytest

from ce4l_avalanche.experiment import load_run

from helpers import edit, interrupt_at, run_arguments

PARTS = """
from torch import nn
from ce4l_avalanche import training

class Scaled(nn.Linear):
    def __init__(self, width, outputs, scale=1.0):
        super().__init__(width, outputs)
        self.scale = scale

    def forward(self, x):
        return self.scale * super().forward(x.mean(1))

class MyVISTA(training.VISTA):
    pass

class Counter(training.Method):
    pass

class SavesOnly(training.Method):
    def state_dict(self):
        return {"count": 1}
"""


@pytest.fixture
def run(data, tmp_path, ce4l):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/__init__.py").write_text("from .parts import Scaled as Exported")
    (tmp_path / "lab/parts.py").write_text(PARTS)

    def call(method, *binds, code=0, module="lab/parts.py"):
        more = [f"--import={tmp_path}/{module}", *(f"--bind={bind}" for bind in binds)]
        return ce4l(*run_arguments("recognition", method, data, tmp_path / "run", *more), code=code)

    return call


@pytest.mark.parametrize("module", ["lab/parts.py", "lab/"])
def test_predict_keeps_the_default_that_a_head_was_trained_with(run, data, tmp_path, module):
    run("finetune", "ContinualRecognition.head=@Exported", module=module)
    clip = next(data.rglob("*.npy"))
    before = load_run(tmp_path / "run").predict(clip)
    edit(tmp_path / "lab/parts.py", "scale=1.0", "scale=50.0")
    del sys.modules["lab"], sys.modules["lab.parts"]
    assert load_run(tmp_path / "run", [tmp_path / "lab/parts.py"]).predict(clip) == before
    assert sys.modules["lab.parts"].Scaled(1, 1).scale == 50


def test_a_strategy_and_its_plugin_together_are_refused(run, tmp_path):
    assert "Set Run.plugins = []" in run("vista", "Run.strategy=@MyVISTA", code=2)
    assert not (tmp_path / "run").exists()


def test_state_that_is_saved_must_be_loaded(run):
    assert "has a state_dict but no load_state_dict" in run("finetune", "Run.plugins=[@SavesOnly]", code=2)


def test_a_resume_names_a_method_that_saved_nothing(run, monkeypatch):
    binds = "Run.plugins=[@Counter]", "Run.checkpoint_minutes=0"
    interrupt_at(5, monkeypatch)
    assert "no state_dict of its own" not in run("finetune", *binds, code=130)
    assert "Counter has no state_dict of its own" in run("finetune", *binds)
