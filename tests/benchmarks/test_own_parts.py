"""A user's own head, method, slot or layout, from Python."""

from functools import partial

import numpy as np
import pytest
import torch
from avalanche.core import SupervisedPlugin
from torch import nn

from ce4l_avalanche import InputError, training
from ce4l_avalanche.benchmarks import Benchmark, ContinualRecognition, ContinualSegmentation
from ce4l_avalanche.data import Layout
from ce4l_avalanche.data.layouts import OwnData, open_layout
from ce4l_avalanche.experiment import CheckpointPlugin
from ce4l_avalanche.models import MSTCN, Slot
from ce4l_avalanche.testing import check_method
from ce4l_avalanche.training.state import storage_of

from helpers import METHODS, SCENARIOS, make, run_stream, same, weights


class Awkward(nn.Module):
    """Has what real heads have, and ours lack: a GRU, batch norm, weight norm, a lazy layer and an infinite mask."""

    def __init__(self, width, outputs, form="steps"):
        super().__init__()
        self.form = form
        self.gru = nn.GRU(width, 8, batch_first=True)
        self.mix = nn.utils.weight_norm(nn.Conv1d(8, 8, 3, padding=1))
        self.norm = nn.BatchNorm1d(8)
        self.last = nn.LazyLinear(outputs)
        self.register_buffer("mask", torch.tensor([-torch.inf]))

    def forward(self, x):
        logits = self.last(self.norm(self.mix(self.gru(x)[0].mT)).mT)
        return {"steps": logits, "stages": torch.stack([logits / 2, logits], 1), "clip": logits.mean(1)}[self.form]


FORMS = [("segmentation", "steps"), ("segmentation", "stages")]
FORMS += [(scenario, "clip") for scenario in ("recognition", "anticipation", "planning")]


@pytest.mark.filterwarnings("ignore:.*weight_norm")
@pytest.mark.parametrize("method", ["vista", "l2p", "derpp", "lwf", "ewc"])
@pytest.mark.parametrize(("scenario", "form"), FORMS)
@pytest.mark.slow
def test_every_method_on_any_head(data, tmp_path, scenario, form, method):
    benchmark = SCENARIOS[scenario](data, head=partial(Awkward, form=form), tasks=["a", "b"])
    strategy = make(METHODS[method], benchmark, epochs=2, batch=2 if scenario == "segmentation" else 16)
    CheckpointPlugin(tmp_path / "checkpoint").restore(strategy, benchmark.train_stream)
    assert type(strategy.model.head) is Awkward
    untrained = weights(strategy.model.head)
    strategy.train(benchmark.train_stream[0])
    first = weights(strategy.model.head)
    strategy.train(benchmark.train_stream[1])
    strategy.eval(benchmark.test_ego_stream)
    assert not same(untrained, first)
    assert same(first, weights(strategy.model.head)) == (method in ("vista", "sprompt"))
    assert next(iter(strategy.evaluator.results()["scores"]["test_ego"].values()))["final"] is not None


def test_a_linear_head_learns_segmentation(data):
    benchmark = ContinualSegmentation(data, head=nn.Linear, lr=0.1)
    assert run_stream(make(METHODS["joint"], benchmark, epochs=5), benchmark)["scores"]["test_ego"]["acc"]["final"] > 95


def head(forward):
    return type("Mine", (nn.Linear,), {"forward": lambda self, x: forward(nn.Linear.forward(self, x))})


@pytest.mark.parametrize(
    ("scenario", "given", "message"),
    [
        ("segmentation", head(lambda y: y.mT), r"turns \[1, 64, 12\] into \[1, 9, 64\]. It must give \[1, 64, 9\] or"),
        ("segmentation", head(lambda y: y[:, ::2].repeat_interleave(2, 1)), r"\[1, 65, 12\] into \[1, 66, 9\]"),
        ("segmentation", head(lambda y: torch.stack([y, y])), r"into \[2, 1, 64, 9\]"),
        ("segmentation", head(lambda y: (y, None)), "into a tuple"),
        ("segmentation", partial(nn.Conv1d, kernel_size=1), r"fails on an input of shape \[1, 64, 12\]"),
        ("recognition", nn.Linear, r"turns \[2, 5, 12\] into \[2, 5, 9\]. It must give \[2, 9\]"),
        ("recognition", head(lambda y: y.mean(1).squeeze()), r"turns \[1, 5, 12\] into \[9\]"),
        ("planning", head(lambda y: y.mean(1).unflatten(1, (8, -1))), r"It must give \[2, 72\]"),
        ("recognition", nn.Linear(12, 9), "Give the class itself"),
        ("recognition", nn.Conv1d, "kernel_size"),
    ],
)
def test_a_head_that_breaks_the_contract_is_refused_with_the_shapes(data, scenario, given, message):
    with pytest.raises(InputError, match=message):
        SCENARIOS[scenario](data, head=given).make_model()


def test_a_head_that_takes_time_for_the_batch_gets_a_warning(data):
    with pytest.warns(UserWarning, match="batch_first"):
        ContinualSegmentation(data, head=head(lambda y: y.cumsum(0))).make_model()


def test_the_default_heads_sizes_reach_it_and_no_other(data):
    for options in ({}, {"head": MSTCN}):
        stage = ContinualSegmentation(data, layers=3, channels=5, **options).make_model().head.stages[0]
        assert (len(stage.layers), stage.first.out_features) == (3, 5)
    assert "layers sizes the default head" in ContinualSegmentation(data, layers=3, head=nn.Linear).notes[0]


@pytest.mark.slow
def test_subclasses_of_our_strategies(data):
    class Mine(training.VISTA):
        pass

    class WithMore(training.VISTA):
        def __init__(self, *, more=1, **kwargs):
            super().__init__(rank=2 * more, **kwargs)

    benchmark, found = SCENARIOS["recognition"](data), []
    for kind, options in ((training.VISTA, {"rank": 4}), (Mine, {"rank": 4}), (WithMore, {"more": 2})):
        torch.manual_seed(0)
        strategy = make(kind, benchmark, **options)
        strategy.train(benchmark.train_stream)
        found.append(weights(strategy.model))
    assert same(found[0], found[1]) and same(found[0], found[2])
    check_method(Mine, [benchmark])


def test_a_checkpoint_notices_a_forwarded_setting_and_warns_of_a_hidden_one(data, tmp_path):
    class Forwarding(training.LwFPlugin):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)

    class Hiding(training.Method):
        def __init__(self, strength=1):
            super().__init__()

    benchmark = SCENARIOS["recognition"](data)

    def restored(plugin, name="checkpoint"):
        strategy = make(METHODS["finetune"], benchmark, plugins=[plugin])
        CheckpointPlugin(tmp_path / name).restore(strategy, benchmark.train_stream)
        return strategy

    restored(Forwarding(weight=1.0)).train(benchmark.train_stream[0])
    with pytest.raises(InputError, match=r"Forwarding.weight: was 1.0, now 2.0"):
        restored(Forwarding(weight=2.0))
    with pytest.warns(UserWarning, match="Keep it as self.strength"):
        restored(Hiding(), "other")


def test_storage_is_counted_from_the_state_unless_the_method_says_otherwise():
    class Plain(SupervisedPlugin):
        def state_dict(self):
            return {"means": {"a": torch.zeros(3, 4)}, "counts": [1, 2, 3], "name": "x"}

    class Modest(Plain):
        def storage(self):
            return 2

    assert (storage_of(Plain()), storage_of(Modest())) == (15, 2)


class Scale(Slot):
    def __init__(self, width):
        super().__init__(width=width)
        self.register_buffer("factors", torch.ones(width))

    def forward(self, features):
        return type(features)(features.values * self.factors, features.members, features.routed, features.lengths)


class Scaling(training.Method):
    def after_training_exp(self, strategy, **kwargs):
        if not isinstance(strategy.model.slot, Scale):
            strategy.model.slot = Scale(strategy.model.width)
        strategy.model.slot.factors *= 0.5


def test_a_slot_of_your_own_resumes(data):
    check_method(Scaling, [SCENARIOS["recognition"](data)])


def test_the_replay_buffer_by_hand(data):
    stream, buffer = SCENARIOS["recognition"](data).train_stream, training.ReplayBuffer(7)
    first = buffer.add(stream[0])
    for entry in first:
        entry.outputs = [torch.tensor([entry.index])]
    assert [len(first), len(buffer.add(stream[1])), len(buffer)] == [7, 3, 7]
    assert [buffer[place] for place in range(4)] == first[:4]
    assert sorted(buffer.sample(7)) == list(range(7)) and len(buffer.sample(20)) == 20
    assert buffer.storage() == 7 * (5 * 12 + 1) + 4
    restored = training.ReplayBuffer(7)
    restored.load_state_dict(buffer.state_dict(), stream)
    assert [restored[place] for place in range(7)] == [buffer[place] for place in range(7)]


class Marked(Layout):
    """Three videos of ten rows, in a folder with the file `marked`."""

    @classmethod
    def recognises(cls, root):
        return (root / "marked").exists()

    def videos(self):
        return [self.make_video(name, "t", "Ego", split, 2) for name, split in (("a", "train"), ("b", "Test"))]


class FromSegments(Marked):
    def segments(self):
        return self.make_segments((video, *row) for video in self.videos() for row in [(1, 2, "pour"), (2, 4.5, "cut")])


class FromTimelines(Marked):
    def timelines(self):
        labels = ["background"] * 2 + ["pour"] * 2 + ["cut"] * 5 + ["background"]
        return self.make_timelines((video, labels) for video in self.videos())


@pytest.fixture
def marked(tmp_path):
    (tmp_path / "features").mkdir()
    (tmp_path / "marked").touch()
    for name in "ab":
        np.save(tmp_path / "features" / name, np.ones((10, 3)))
    return tmp_path


@pytest.mark.parametrize("kind", [FromSegments, FromTimelines])
def test_segments_give_timelines_and_the_reverse(marked, kind):
    layout = open_layout(marked, layout=kind)
    timelines, segments = layout.timelines(), layout.segments()
    assert timelines.classes == ["background", "cut", "pour"]
    assert [t.labels.tolist() for t in timelines.items] == [[0, 0, 2, 2, 1, 1, 1, 1, 1, 0]] * 2
    found = [(s.view, s.split, s.span.start, s.span.stop, s.seconds, segments.classes[s.label]) for s in segments.items]
    assert found[2:] == [("ego", "test", 2, 4, (1, 2), "pour"), ("ego", "test", 4, 9, (2, 4.5), "cut")]


def test_a_tie_between_layouts_and_a_layout_without_labels(own, ce4l, tmp_path):
    (own / "marked").touch()
    with pytest.raises(InputError, match="fits the layouts Marked and OwnData"):
        ContinualRecognition(own)
    assert ContinualRecognition(own, layout=OwnData).layout.name == "own data"
    assert "own data layout" in ce4l("check", own, "--layout=OwnData")
    files = "--gin=gin/scenarios/recognition.gin", "--gin=gin/methods/finetune.gin"
    ce4l("run", *files, f"--data={own}", "--bind=Run.layout=@OwnData", "--epochs=1", f"--out={tmp_path}/run")
    with pytest.raises(InputError, match=r"neither segments\(\) nor timelines\(\)"):
        ContinualSegmentation(own, layout=Marked)


@pytest.mark.parametrize(
    ("videos", "row", "message"),
    [
        ([("a", "train"), ("a", "test")], (0, 1, "x"), "in both train and test"),
        ([("a", "train"), ("b", "dev")], (0, 1, "x"), "split is 'dev'"),
        ([("a", "train"), ("b", "test")], (2, 1, "x"), "before it ends"),
        ([("a", "train"), ("b", "test")], ("0:01", 2, "x"), "before it ends"),
        ([("a", "train"), ("b", "test")], (0, 60, "x"), "past the end"),
    ],
)
def test_a_users_layout_gets_our_checks(marked, videos, row, message):
    class Mine(Marked):
        def videos(self):
            return [self.make_video(name, "t", "ego", split, 2) for name, split in videos]

        def segments(self):
            return self.make_segments((video, *row) for video in self.videos())

    with pytest.raises(InputError, match=message):
        ContinualRecognition(marked, layout=Mine)


def test_an_unfinished_scenario_is_told_what_it_lacks(data):
    with pytest.raises(InputError, match=r"lacks metrics, model_class, read\(\), load\(\)"):
        type("Mine", (Benchmark,), {"name": "mine"})(data)
