"""Wrapped and hooked models, and outputs that are dicts, give what the plain ones give."""

from functools import partial

import pytest
import torch
from avalanche.training import Naive
from torch import nn
from torch.nn import functional as F

from ce4l_avalanche import InputError, training
from ce4l_avalanche.benchmarks import Acceleration, ContinualRecognition
from ce4l_avalanche.evaluation import ce4l_evaluator
from ce4l_avalanche.experiment import CheckpointPlugin
from ce4l_avalanche.models import AdaptedModel, ClipClassifier, Slot
from ce4l_avalanche.models.base import float_tensors

from helpers import OURS, SCENARIOS, make, run_stream, same, weights

pytestmark = pytest.mark.filterwarnings("ignore:later tasks bring")
WRAPPERS = {
    "plain": lambda model: model,
    "parallel": nn.DataParallel,
    "compiled": partial(torch.compile, backend="eager"),
}


def strategy_on(benchmark, method, wrapper):
    torch.manual_seed(0)
    torch.compiler.reset()
    model = benchmark.make_model()
    wrapped = WRAPPERS[wrapper](model)
    options = {"optimizer": benchmark.make_optimizer(wrapped), "criterion": benchmark.criterion, "train_mb_size": 16}
    return model, OURS[method](model=wrapped, eval_mb_size=64, evaluator=ce4l_evaluator(benchmark), **options)


@pytest.fixture
def no_dropout(monkeypatch):
    """Compiled code draws it in another way."""
    monkeypatch.setattr("ce4l_avalanche.models.dropout.half_mask", torch.ones_like)
    monkeypatch.setattr("ce4l_avalanche.models.heads.mstcn.half_mask", torch.ones_like)
    monkeypatch.setattr(F, "dropout", lambda x, *_, **__: x)


@pytest.mark.parametrize(
    ("scenario", "method", "wrapper"),
    [
        *(("segmentation", method, "parallel") for method in OURS if method != "afd"),
        *[("skill", "derpp", "parallel"), ("association", "lwf", "parallel"), ("qa", "afd", "parallel")],
        *(("recognition", method, "compiled") for method in ("vista", "l2p", "horizon")),
        ("segmentation", "lwf", "compiled"),
    ],
)
@pytest.mark.slow
def test_a_wrapped_model_learns_and_scores_as_the_plain_one(even_data, no_dropout, scenario, method, wrapper):
    benchmark = SCENARIOS[scenario](even_data, **{"viterbi": True} if scenario == "segmentation" else {})
    found = []
    for name in ("plain", wrapper):
        model, strategy = strategy_on(benchmark, method, name)
        scored = run_stream(strategy, benchmark)
        found.append((weights(model), scored["scores"], scored["router"]))
    torch.testing.assert_close(found[1][0], found[0][0], atol=1e-4 * (wrapper == "compiled"), rtol=0)
    assert found[1][1:] == found[0][1:]
    assert scenario != "segmentation" or model.order.steps.sum() == 8 * 18


@pytest.mark.parametrize("method", ["vista", "ewc", "lwf"])
def test_a_checkpoint_does_not_depend_on_the_wrapper(even_data, tmp_path, method):
    benchmark = SCENARIOS["recognition"](even_data)
    models = []
    for wrapper in ("parallel", "plain"):
        model, strategy = strategy_on(benchmark, method, wrapper)
        checkpoint = CheckpointPlugin(tmp_path / "saved")
        if not checkpoint.restore(strategy, benchmark.train_stream):
            strategy.train(benchmark.train_stream[0])
        strategy.plugins.remove(checkpoint)
        strategy.train(benchmark.train_stream[1])
        models.append(weights(model))
    assert same(*models)


@pytest.mark.parametrize(("scenario", "method"), [("skill", "finetune"), ("recognition", "l2p")])
def test_what_several_gpus_would_get_wrong_is_refused(even_data, scenario, method):
    benchmark = SCENARIOS[scenario](even_data)
    _, strategy = strategy_on(benchmark, method, "parallel")
    strategy.model.device_ids = [0, 1]
    with pytest.raises(InputError, match="Give it one GPU"):
        strategy.train(benchmark.train_stream[0])


@pytest.mark.parametrize(
    ("scenario", "method"),
    [("segmentation", "vista_new_classes"), ("skill_tl", "l2p"), ("recognition", "sprompt"), ("association", "vista")],
)
def test_a_hook_on_any_layer_is_called_and_changes_nothing(even_data, scenario, method):
    benchmark = SCENARIOS[scenario](even_data)
    strategy = make(partial(training.L2P, top_k=2) if method == "l2p" else OURS[method], benchmark)
    run_stream(strategy, benchmark)
    model = strategy.model.eval()
    rows = [benchmark.rows[stream][task][0] for stream in ("train", "test_ego") for task in benchmark.tasks]
    inputs = [benchmark.samples.batch(torch.tensor([row]))[0] for row in rows]
    plain = [float_tensors(model(x)) for x in inputs]
    for name, layer in model.named_modules():
        if list(layer.parameters(recurse=False)) or layer is model.encoder:
            calls = []
            with layer.register_forward_hook(lambda *_, calls=calls: calls.append(1)):
                torch.testing.assert_close([float_tensors(model(x)) for x in inputs], plain, atol=1e-5, rtol=1e-4)
            assert calls, name


def test_a_hook_that_only_looks_leaves_the_training_of_ms_tcn_as_it_is(even_data):
    benchmark = SCENARIOS["segmentation"](even_data)
    losses, calls = [], []
    for hooked in (False, True):
        torch.manual_seed(0)
        strategy = make(Naive, benchmark)
        if hooked:
            strategy.model.head.stages[0].layers[0].dilated.register_forward_hook(lambda *_: calls.append(1))
        losses.append(strategy.train(benchmark.train_stream[0])["loss/train"])
    assert len(calls) == 4 and losses[1] == pytest.approx(losses[0], rel=1e-5)


def test_no_embedding_is_kept_past_a_hook_on_the_encoder(even_data):
    benchmark = SCENARIOS["association"](even_data)
    model = benchmark.make_model().eval()
    x, _ = benchmark.samples.batch(torch.tensor(benchmark.rows["test_ego"]["a"]))
    before, shift = model(x), torch.ones(())
    with model.encoder.register_forward_hook(lambda _layer, _x, output: output + shift):
        shifted = model(x)
        shift += 1
        assert not torch.allclose(before, shifted) and not torch.allclose(shifted, model(x))
    assert torch.equal(model(x), before)


def test_a_slot_at_any_depth_keeps_adapting():
    inner = Slot()
    inner.scale = nn.Parameter(torch.ones(1))
    model = AdaptedModel(nn.Sequential(nn.Linear(2, 2), inner), nn.Linear(2, 2), 2)
    assert len(model.shared_parameters()) == 4 == len(list(model.parameters())) - 1


class GivesADict(ClipClassifier):
    def decode(self, features, x):
        return {"logits": super().decode(features, x), "kind": "a word"}


class WithADict(ContinualRecognition):
    model_class = GivesADict

    def loss(self, output, y):
        return super().loss(output["logits"], y)

    def outcomes(self, output, y, rng):
        return super().outcomes(output["logits"], y, rng)


@pytest.mark.parametrize(("method", "bf16"), [("derpp", False), ("lwf", False), ("vista", False), ("finetune", True)])
def test_an_output_may_be_a_dict(even_data, method, bf16):
    found = []
    for kind in (ContinualRecognition, WithADict):
        torch.manual_seed(0)
        benchmark = kind(even_data, hidden=8, relation=8, lr=0.02)
        benchmark.criterion.acceleration = Acceleration(bf16=bf16)
        strategy = make(OURS[method], benchmark)
        found.append((run_stream(strategy, benchmark)["scores"]["test_ego"]["top1"], weights(strategy.model)))
    assert found[0][0] == found[1][0] and same(found[0][1], found[1][1])
    strategy.model.head.last.bias.data.fill_(torch.nan)
    with pytest.raises(FloatingPointError):
        strategy.eval(benchmark.test_ego_stream)
