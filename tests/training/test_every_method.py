"""Every method on every scenario where it has a meaning: ours under the rules of a GPU, and Avalanche's on the CPU.

Each is compared with fine-tuning on the same batches and random numbers, so one that does nothing fails.
"""

import itertools
from functools import partial

import numpy as np
import pytest
import torch
from avalanche.core import SupervisedPlugin
from avalanche.training import JointTraining, Naive
from pytest import approx

from ce4l_avalanche import training
from ce4l_avalanche.engine.randomness import repeatable
from ce4l_avalanche.models import Slot
from ce4l_avalanche.models.base import float_tensors

from helpers import CLOSED_FORM, OURS, SCENARIOS, make, run_stream, same, weights
from stock_parts import FOR_ANY_SAMPLES, ONLINE, PARTS, WALKED, documented

pytestmark = pytest.mark.filterwarnings("ignore:'pin_memory' argument", "ignore:later tasks bring")

NEED_CLASSES = {"er_ace", "ncm", "slda", "fecam", "vista_new_classes"}
WITH_CLASSES = {"segmentation", "anticipation", "planning", "recognition"}
LANGUAGE = {"qa", "grounding", "moments"}


def applies(scenario, method):
    if method == "afd":
        return scenario in LANGUAGE
    if method in NEED_CLASSES:
        return scenario in WITH_CLASSES
    return scenario not in LANGUAGE or method not in CLOSED_FORM


CASES = [pair for pair in itertools.product(SCENARIOS, OURS) if applies(*pair)]
CASES += [(scenario, name) for (name, scenario), works in documented().items() if works == "yes"]
CASES += [(scenario, name) for scenario in SCENARIOS if scenario not in WALKED for name in FOR_ANY_SAMPLES]
FOR_FEW_SAMPLES = {
    "er": partial(training.ER, mem_size=4, replay_ratio=1),
    "derpp": partial(training.DERpp, mem_size=4, replay_ratio=1),
    "ewc": partial(training.EWC, weight=1e6),
}
FINETUNED = {}


class SameDraws(SupervisedPlugin):
    """Whatever a method has drawn, a step gets the dropout that fine-tuning's gets."""

    def before_forward(self, strategy, **kwargs):
        torch.default_generator.manual_seed(strategy.clock.train_iterations)


class Right(list):
    """Counts the right answers by hand. Some parts answer outside their model, so it looks at the strategy."""

    def after_eval_iteration(self, strategy):
        output, y = strategy.mb_output, strategy.mb_y
        guess = output.argmax(1) if y.ndim == 1 else output[:, -1].argmax(-1).repeat_interleave(2, 1)[:, : y.shape[1]]
        self.append(100 * float((guess == y).float().mean()))


def prepared(data, scenario, kind, device, seed=0, epochs=1):
    """With at least two steps a task, since a penalty has no gradient in the first."""
    torch.manual_seed(0)
    rate = {"lr": 0.3} if scenario in ("anticipation", "planning") else {}  # Their head starts with tiny weights.
    benchmark = SCENARIOS[scenario](data, tasks=["b", "a"], seed=seed, **rate)
    batch = min(benchmark.batch_size, len(benchmark.train_stream[0].dataset) // 2, 24)
    strategy = make(kind, benchmark, epochs=epochs, batch=batch, device=device)
    strategy.plugins.append(SameDraws())
    strategy.make_train_dataloader = partial(in_order, strategy.make_train_dataloader)
    return benchmark, strategy


def in_order(make_loader, **options):
    return make_loader(**options | {"shuffle": False})


def as_documented(data, scenario, name):
    torch.manual_seed(0)
    benchmark = SCENARIOS[scenario](data, tasks=["a", "b", "c"], online=12 if name in ONLINE else None)
    return benchmark, PARTS[name](benchmark)


def shared_weights(model):
    return {name: value.cpu() for name, value in weights(model).items() if not name.startswith("slot.")}


def acts(benchmark, strategy, key, finetuning):
    """Whether its slot changes the output or, if it has none, it ends with other weights than fine-tuning."""
    model = strategy.model
    if type(getattr(model, "slot", Slot())) is not Slot:
        rows = benchmark.rows["test_ego"][benchmark.tasks[0]]
        x = benchmark.samples.batch(torch.tensor(rows[:2]))[0].to(strategy.device)
        with_slot = float_tensors(model.eval()(x))[0]
        model.slot = Slot()
        without = float_tensors(model(x))[0]
        return with_slot.shape != without.shape or not torch.allclose(with_slot, without, atol=1e-7, rtol=1e-6)
    if key not in FINETUNED:
        plain_benchmark, plain = finetuning()
        run_stream(plain, plain_benchmark, streams=["test_ego"] * (key[1] == "documented"))
        FINETUNED[key] = shared_weights(plain.model)
    return not same(shared_weights(model), FINETUNED[key])


def require_sound_scores(benchmark, strategy):
    with repeatable():
        scores = run_stream(strategy, benchmark)["scores"]["test_ego"]
    assert list(scores) == [metric.name for metric in benchmark.metrics]
    tasks = len(benchmark.tasks)
    for entry in scores.values():
        assert [len(row) for row in entry["matrix"]] == [tasks] * (1 if isinstance(strategy, JointTraining) else tasks)
        assert entry["final"] == approx(np.mean(entry["matrix"][-1]))
        assert all(0 <= entry[name] <= 100 for name in ("final", "pooled", "label_only"))
    return scores[benchmark.metrics[0].name]["final"]


@pytest.mark.parametrize(("scenario", "method"), CASES)
@pytest.mark.slow
def test_it_acts_and_its_scores_are_sound(request, data, even_data, scenario, method):
    gpu = request.getfixturevalue("gpu") if method in OURS else None
    is_documented = not gpu and scenario in WALKED
    if is_documented:
        build, own, plain, key = partial(as_documented, data, scenario), method, "Naive", "documented"
    else:
        # In one epoch without shuffling, Joint would take the steps of fine-tuning.
        device, epochs = key = "cuda" if gpu else "cpu", 2 if method == "joint" else 1
        build = partial(prepared, even_data, scenario, device=device, epochs=epochs)
        own, plain = (OURS | FOR_ANY_SAMPLES | FOR_FEW_SAMPLES)[method], Naive
    benchmark, strategy = build(own)
    before = weights(strategy.model)
    waits, operations = gpu.watch_epochs(strategy) if gpu else ([], [])
    final = require_sound_scores(benchmark, strategy)
    assert all(parameter.is_cuda == bool(gpu) for parameter in strategy.model.parameters())

    if is_documented:
        strategy.plugins.append(right := Right())
        strategy.eval(benchmark.test_ego_stream)
        assert final == approx(np.mean(right))
    else:
        assert not same(before, {name: value.cpu() for name, value in weights(strategy.model).items()})
    if gpu and scenario not in {*LANGUAGE, "association"} and method not in CLOSED_FORM:
        assert not waits and len(operations) > 50
        other_benchmark, other = build(own, seed=1)
        _, with_other_values = gpu.watch_epochs(other)
        with repeatable():
            run_stream(other, other_benchmark, streams=())
        assert with_other_values == operations
    if method == "AGEM" and not is_documented:  # It acts only where the tasks' gradients conflict.
        assert strategy.plugins[0].reference_gradients.any()
    else:
        assert acts(benchmark, strategy, (scenario, key), partial(build, plain)) == (
            method not in ("finetune", "Naive")
        )


@pytest.mark.parametrize("scenario", ["recognition", "segmentation", "skill"])
@pytest.mark.parametrize(
    "switched_off",
    [
        partial(training.ER, replay_ratio=0),
        partial(training.DERpp, replay_ratio=0),
        partial(training.EWC, weight=0),
        partial(training.LwF, weight=0),
        partial(training.VISTA, lr=0),
    ],
    ids=lambda method: method.func.__name__,
)
def test_a_method_that_is_switched_off_is_found_out(even_data, scenario, switched_off):
    build = partial(prepared, even_data, scenario, device="cpu")
    benchmark, strategy = build(switched_off)
    run_stream(strategy, benchmark)
    assert not acts(benchmark, strategy, (scenario, ("cpu", 1)), partial(build, Naive))


@pytest.mark.gpu
@pytest.mark.parametrize("method", OURS)
def test_on_a_real_gpu(even_data, method):
    for scenario in (scenario for scenario in SCENARIOS if applies(scenario, method)):
        require_sound_scores(*prepared(even_data, scenario, OURS[method], "cuda"))
