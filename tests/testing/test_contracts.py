"""`ce4l_avalanche.testing`: our parts pass, and each planted fault is named."""

import random
from functools import partial

import numpy as np
import pytest
import torch
from small_pictures import on_pictures, write_cifar
from torch import nn
from torch.nn import functional as F

from ce4l_avalanche import training
from ce4l_avalanche.benchmarks import Benchmark, ContinualRecognition
from ce4l_avalanche.data.layouts import EgoExoLearn, MSTCNData, OwnData
from ce4l_avalanche.data.simulate.folder import demo_folder
from ce4l_avalanche.evaluation import Metric
from ce4l_avalanche.evaluation.metrics import accuracy
from ce4l_avalanche.models import MSTCN, RelationNetwork
from ce4l_avalanche.testing import check_head, check_layout, check_method, check_scenario
from ce4l_avalanche.training.inside import InsideMethod

from helpers import SCENARIOS, shared


def test_our_heads_pass():
    check_head(MSTCN, dense=True)
    check_head(RelationNetwork, dense=False)


@pytest.mark.parametrize("name", training.BUILT_IN)
@pytest.mark.slow
def test_our_methods_pass(name, data, tmp_path):
    scenario = "qa" if name == "AFDPlugin" else "recognition"
    sizes = {"size": 64} if name in ("HorizonPlugin", "RanPACPlugin") else {}
    is_inside = issubclass(training.BUILT_IN[name], InsideMethod)
    benchmark = on_pictures(write_cifar(tmp_path)) if is_inside else SCENARIOS[scenario](data)
    check_method(partial(training.BUILT_IN[name], **sizes), [benchmark])


@pytest.mark.parametrize("name", SCENARIOS)
@pytest.mark.slow
def test_our_scenarios_pass(name, data):
    check_scenario(SCENARIOS[name], data)


def test_our_layouts_pass(data):
    check_layout(OwnData, data)
    check_layout(EgoExoLearn, demo_folder())
    check_layout(MSTCNData, shared("gtea-split1"))


class Faulty(nn.Module):
    def __init__(self, width, outputs, fault):
        super().__init__()
        self.fault = fault
        self.gru = nn.GRU(width, width, batch_first=fault != "time first")
        self.last = nn.Linear(width, outputs)
        self.scale = torch.rand(()) if fault == "unregistered" else 1

    def forward(self, x):
        if self.fault == "in place":
            x.mul_(2)
        states, _ = self.gru(x.detach() if self.fault == "detached" else x)
        return self.scale * self.last(F.dropout(states, training=self.fault == "dropout"))


@pytest.mark.filterwarnings("ignore:The head")
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("time first", "batch_first"),
        ("dropout", "random in evaluation"),
        ("in place", "changes its input"),
        ("detached", "No gradient reaches the input"),
        ("unregistered", "after loading its state_dict"),
    ],
)
def test_a_faulty_head_is_named(fault, message):
    with pytest.raises(AssertionError, match=message):
        check_head(partial(Faulty, fault=fault), dense=True)


class Forgetful(training.Method):
    def __init__(self):
        super().__init__()
        self.tasks_seen = 0

    def after_training_exp(self, strategy, **kwargs):
        self.tasks_seen += 1
        strategy.model.head.last.bias.data += self.tasks_seen


class Hoarder(training.Method):
    def after_training_exp(self, strategy, **kwargs):
        self.kept = {"bias": strategy.model.head.last.bias.detach()}


class Renamer(training.Method):
    def __init__(self, strength=1.0):
        super().__init__()
        self.alpha = strength


class Unseeded(training.Method):
    def after_training_exp(self, strategy, **kwargs):
        strategy.model.head.last.bias.data += np.random.default_rng().random()


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (Forgetful, "resumed between two tasks differs"),
        (Hoarder, "keeps tensors in kept"),
        (Renamer, "must keep strength"),
        (type("Misspelt", (training.Method,), {"after_train_exp": lambda *_: None}), "never calls .*after_train_exp"),
        (Unseeded, "with one seed differ"),
    ],
)
@pytest.mark.slow
def test_a_faulty_method_is_named(method, message, data):
    with pytest.raises(AssertionError, match=message):
        check_method(method, [SCENARIOS["recognition"](data)])


def test_a_method_may_draw_from_pythons_generator(data):
    class Jitter(training.Method):
        def after_training_exp(self, strategy, **kwargs):
            strategy.model.head.last.bias.data += random.random() + np.random.rand()

    check_method(Jitter, [SCENARIOS["recognition"](data)])


def error_rate(scores, targets):
    return 100 * np.mean(np.argmax(scores, 1) != np.array(targets))


def late_setting(self, data):
    ContinualRecognition.__init__(self, data)
    self.count = len(self.classes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"metrics": [Metric("top1", accuracy, better="lower")]}, "says that lower is better"),
        (
            {"outcomes": Benchmark.outcomes, "metrics": [Metric("error", error_rate, better="higher")]},
            "says that higher is better",
        ),
        ({"load": lambda self, items: self.setting}, "cannot be made: .* call super"),
        ({"loss": lambda self, output, y: F.cross_entropy(output, y, reduction="none")}, "one number"),
        ({"outcomes": lambda self, output, y, rng: [(0, 0)]}, "1 entries for 4 samples"),
        ({"predict_one": classmethod(lambda cls, model, new, info: {"x": new.clip()})}, "JSON values only"),
        ({"__init__": late_setting, "read": lambda self, layout: layout.segments()}, "call super"),
    ],
)
def test_a_faulty_scenario_is_named(changes, message, data):
    with pytest.raises(AssertionError, match=message):
        check_scenario(type("Mine", (ContinualRecognition,), changes), data)


def test_a_scenario_that_states_its_needs_is_never_made_without_data(data):
    made_with = []

    def init(self, data):
        made_with.append(data)
        late_setting(self, data)

    check_scenario(type("Mine", (ContinualRecognition,), {"__init__": init}), data)
    assert set(made_with) == {data}


def test_a_faulty_layout_is_named(data):
    class Twice(OwnData):
        def videos(self):
            return super().videos() * 2

    class WithPaths(OwnData):
        def segments(self):
            return self.make_segments((video, 0, 1, str(self.root)) for video in self.videos())

    with pytest.raises(AssertionError, match="2 times"):
        check_layout(Twice, data)
    with pytest.raises(AssertionError, match="when the folder moves"):
        check_layout(WithPaths, data)
