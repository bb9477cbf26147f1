"""The recipe: each rule against a bare torch loop or a hand-worked value, and no rule dropped in silence."""

import copy
import math
import warnings
from functools import partial

import pytest
import torch
from avalanche.core import SupervisedPlugin
from avalanche.training import Naive
from avalanche.training.plugins import LRSchedulerPlugin
from pytest import approx
from torch import optim
from torch.optim import lr_scheduler

from ce4l_avalanche import InputError
from ce4l_avalanche.benchmarks import Acceleration
from ce4l_avalanche.engine import Recipe
from ce4l_avalanche.evaluation import ce4l_evaluator
from ce4l_avalanche.experiment import CheckpointPlugin
from ce4l_avalanche.experiment.config.loading import load_settings
from ce4l_avalanche.testing import check_method
from ce4l_avalanche.training import Method

from helpers import SCENARIOS, make


class Steps(SupervisedPlugin):
    """The rate and the gradient's norm that each step used."""

    def __init__(self):
        super().__init__()
        self.rates, self.norms = [], []

    def after_update(self, strategy, **kwargs):
        self.rates.append(strategy.optimizer.param_groups[0]["lr"])
        gradients = [p.grad.flatten() for p in strategy.model.parameters() if p.grad is not None]
        self.norms.append(torch.cat(gradients).norm().item())


class Loud(SupervisedPlugin):
    def before_backward(self, strategy, **kwargs):
        strategy.loss *= 1e6


def steps_of(benchmark, tasks=1, plugins=(), **options):
    steps = Steps()
    make(Naive, benchmark, plugins=[steps, *plugins], **options).train(benchmark.train_stream[:tasks])
    return steps


@pytest.mark.parametrize(
    ("scenario", "recipe", "norm"),
    [
        ("planning", None, 20),
        ("anticipation", None, 20),
        ("skill", Recipe(clip=0.5), 0.5),
        ("planning", Recipe(clip=None), None),
        ("recognition", None, None),
    ],
)
def test_clipping(data, scenario, recipe, norm):
    first, *_ = steps_of(SCENARIOS[scenario](data, recipe=recipe), plugins=[Loud()]).norms
    assert first == approx(norm, rel=1e-3) if norm else first > 1000


@pytest.mark.parametrize(
    ("scenario", "recipe", "restarts"),
    [
        ("segmentation", None, True),
        ("recognition", None, True),
        ("recognition", Recipe(restart=False), False),
        ("skill", None, False),
        ("skill", Recipe(restart=True), True),
        ("association", None, False),
        ("qa", None, False),
    ],
)
def test_the_optimiser_restarts_for_each_task(data, scenario, recipe, restarts):
    benchmark = SCENARIOS[scenario](data, recipe=recipe)
    strategy = make(Naive, benchmark)
    strategy.train(benchmark.train_stream[:2])
    counted = max(state["step"] for state in strategy.optimizer.state.values())
    assert counted == (strategy.clock.train_exp_iterations if restarts else strategy.clock.train_iterations)


@pytest.mark.parametrize("bf16", [False, True])
def test_bf16_runs_the_layers_in_bfloat16(data, bf16):
    benchmark, types = SCENARIOS["recognition"](data), set()
    benchmark.criterion.acceleration = Acceleration(bf16=bf16)
    strategy = make(Naive, benchmark)
    strategy.model.head.last.register_forward_hook(lambda layer, x, output: types.add((layer.training, output.dtype)))
    strategy.train(benchmark.train_stream[0])
    strategy.eval(benchmark.test_ego_stream)
    assert types == {(training, torch.bfloat16 if bf16 else torch.float32) for training in (True, False)}


def test_the_scenarios_optimisers(data):
    def groups(scenario, *keys, **options):
        benchmark = SCENARIOS[scenario](data, **options)
        optimizer = benchmark.make_optimizer(benchmark.make_model())
        return type(optimizer), [[group[key] for key in keys] for group in optimizer.param_groups]

    for scenario in ("planning", "anticipation"):
        assert groups(scenario, "lr", "momentum", "nesterov", "weight_decay") == (optim.SGD, [[3e-3, 0.9, True, 1e-4]])
    assert groups("segmentation", "lr", "weight_decay") == (optim.Adam, [[5e-4, 0]])
    assert groups("skill", "lr") == (optim.Adam, [[1e-4], [1e-5]])
    assert groups("association", "lr", "weight_decay") == (optim.AdamW, [[1e-3, 0.01], [1e-3, 0]])
    heavier = Recipe(partial(optim.AdamW, weight_decay=0.3))
    assert groups("association", "weight_decay", recipe=heavier) == (optim.AdamW, [[0.3], [0]])
    assert groups("planning", "lr", lr=0.5, recipe=Recipe(optim.RMSprop)) == (optim.RMSprop, [[0.5]])
    assert groups("planning", "lr", recipe=Recipe(partial(optim.Adam, lr=0.25))) == (optim.Adam, [[0.25]])


@pytest.mark.parametrize(
    ("schedule", "every", "arguments", "by_step"),
    [
        (partial(lr_scheduler.StepLR, step_size=1, gamma=0.5), "auto", {}, False),
        (lr_scheduler.CosineAnnealingLR, "auto", {"T_max": 3}, False),
        (lr_scheduler.CosineAnnealingLR, "step", {"T_max": 9}, True),
        (partial(lr_scheduler.CosineAnnealingLR, T_max=50), "auto", {}, False),
        (partial(lr_scheduler.OneCycleLR, max_lr=0.1), "auto", {"total_steps": 9}, True),
    ],
)
@pytest.mark.slow
def test_a_schedule_equals_a_bare_loop_in_every_task_and_resumes(data, schedule, every, arguments, by_step):
    optimizer, expected = optim.Adam([torch.ones(1, requires_grad=True)], lr=0.02), []
    scheduler = schedule(optimizer, **arguments)
    for step in range(1, 10):  # Three epochs of three batches.
        expected.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        if step < 9 and (by_step or step % 3 == 0):
            scheduler.step()
    benchmark = SCENARIOS["recognition"](data, recipe=Recipe(schedule=schedule, every=every))
    assert steps_of(benchmark, tasks=2, epochs=3).rates == approx(expected * 2)
    check_method(Method, [benchmark])


@pytest.mark.parametrize("name", ["Adadelta", "Adafactor", "Adagrad", "Adamax", "ASGD", "NAdam", "RAdam", "RMSprop"])
@pytest.mark.slow
def test_torchs_optimisers_restart_and_resume(data, name):
    check_method(Method, [SCENARIOS["recognition"](data, recipe=Recipe(getattr(optim, name)))])


def test_plugins_see_the_rate_of_the_epoch_that_begins(data):
    seen = []

    class Reader(SupervisedPlugin):
        def before_training_epoch(self, strategy, **kwargs):
            seen.append(strategy.optimizer.param_groups[0]["lr"])

    benchmark = SCENARIOS["recognition"](data, lr=1e-3, recipe=Recipe(schedule=lr_scheduler.CosineAnnealingLR))
    steps_of(benchmark, plugins=[Reader()], epochs=3)
    assert seen == approx([1e-3, 7.5e-4, 2.5e-4])


def test_a_schedule_with_its_own_rate_says_so(data):
    benchmark = SCENARIOS["recognition"](data, recipe=Recipe(schedule=partial(lr_scheduler.OneCycleLR, max_lr=0.01)))
    assert "the schedule's own max_lr, 0.01, takes the place of the scenario's" in benchmark.notes


def test_from_gin(data):
    binds = ["Recipe.optimizer=@torch.optim.AdamW", "AdamW.weight_decay=0.3", "AdamW.betas=(0.8, 0.9)"]
    binds += ["Recipe.schedule=@StepLR", "StepLR.step_size=1", "Recipe.clip=0.25", "ContinualPlanning.lr=0.5"]
    benchmark = load_settings(["vista_planning.gin"], binds, data=str(data)).make_benchmark()
    optimizer = benchmark.make_optimizer(benchmark.make_model())
    assert type(optimizer) is optim.AdamW
    assert [optimizer.defaults[key] for key in ("lr", "weight_decay", "betas")] == [0.5, 0.3, (0.8, 0.9)]
    steps = steps_of(benchmark, epochs=2, batch=16, plugins=[Loud()])
    assert steps.rates == approx([0.5, 0.05]) and steps.norms[0] == approx(0.25, rel=1e-3)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        (Recipe(optim.LBFGS), "LBFGS cannot be used"),
        (Recipe(partial(optim.SGD, momentum=-1)), "SGD cannot be made"),
        (Recipe(schedule=lr_scheduler.StepLR), "step_size"),
        (Recipe(schedule=lr_scheduler.ReduceLROnPlateau), r"its step\(\) must need none"),
        (Recipe, "with the brackets"),
    ],
)
def test_a_recipe_that_cannot_work_is_refused_at_once(data, recipe, message):
    with pytest.raises(InputError, match=message):
        SCENARIOS["recognition"](data, recipe=recipe)


def naive(benchmark, optimizer=None, model=None, **options):
    model = model or benchmark.make_model()
    parts = {"criterion": benchmark.criterion, "evaluator": ce4l_evaluator(benchmark)} | options
    optimizer = optimizer or benchmark.make_optimizer(model)
    return Naive(model=model, optimizer=optimizer, train_mb_size=16, train_epochs=2, **parts)


ANNEALED = [0.003 / 6**0.75, 0.003 / 11**0.75]


def test_a_wrapped_criterion_warns_and_the_cure_works(data):
    benchmark, steps = SCENARIOS["planning"](data), Steps()

    def wrapped(output, y):
        return benchmark.criterion(output, y)

    with pytest.warns(UserWarning, match="without the scenario's learning-rate schedule, gradient clipping"):
        naive(benchmark, criterion=wrapped).train(benchmark.train_stream[0])
    with warnings.catch_warnings(action="error", category=UserWarning):
        naive(benchmark, criterion=wrapped, plugins=[steps, benchmark.criterion]).train(benchmark.train_stream[0])
    assert steps.rates == approx(ANNEALED)


def test_your_scheduler_plugin_wins_and_says_so(data):
    benchmark, steps = SCENARIOS["planning"](data), Steps()
    model = benchmark.make_model()
    optimizer = benchmark.make_optimizer(model)
    halving = LRSchedulerPlugin(lr_scheduler.StepLR(optimizer, 1, 0.5))
    with pytest.warns(UserWarning, match="Your LRSchedulerPlugin sets the learning rate"):
        naive(benchmark, optimizer, model, plugins=[steps, halving]).train(benchmark.train_stream[:2])
    assert steps.rates == approx([0.003, 0.0015] * 2)


def test_any_plugin_that_sets_the_rate_wins_and_says_so(data):
    class Fixed(SupervisedPlugin):
        def after_training_epoch(self, strategy, **kwargs):
            strategy.optimizer.param_groups[0]["lr"] = 0.125

    with pytest.warns(UserWarning, match="Another plugin sets the learning rate"):
        assert steps_of(SCENARIOS["planning"](data), epochs=3, plugins=[Fixed()]).rates[1:] == [0.125, 0.125]


def test_your_own_optimiser_is_left_alone_and_a_copy_of_ours_is_not(data):
    benchmark, own, copied = SCENARIOS["planning"](data), Steps(), Steps()
    model = benchmark.make_model()
    naive(benchmark, optim.SGD(model.parameters(), 1e-9), model, plugins=[own, Loud()]).train(benchmark.train_stream[0])
    assert own.rates == [1e-9] * 2 and min(own.norms) > 1000 and math.isfinite(max(own.norms))
    model, optimizer = copy.deepcopy((model, benchmark.make_optimizer(model)))
    naive(benchmark, optimizer, model, plugins=[copied]).train(benchmark.train_stream[0])
    assert copied.rates == approx(ANNEALED)


def test_a_checkpoint_notices_another_recipe(data, tmp_path):
    def restored(recipe):
        benchmark = SCENARIOS["planning"](data, recipe=recipe)
        strategy = make(Naive, benchmark)
        CheckpointPlugin(tmp_path / "checkpoint").restore(strategy, benchmark.train_stream)
        strategy.train(benchmark.train_stream[0])

    restored(None)
    for recipe, name in (
        (Recipe(clip=1), "clip"),
        (Recipe(schedule=None), "schedule"),
        (Recipe(optim.SGD), "momentum"),
    ):
        with pytest.raises(InputError, match=f"{name}: was"):
            restored(recipe)


def test_the_schedule_of_the_relation_network(data):
    class Rates(SupervisedPlugin, list):
        def after_update(self, strategy, **kwargs):
            self.append(strategy.optimizer.param_groups[0]["lr"])

    benchmark, rates = SCENARIOS["planning"](data), Rates()
    make(Naive, benchmark, epochs=2, batch=8, plugins=[rates]).train(benchmark.train_stream[:2])
    steps = math.ceil(len(benchmark.train_stream[0].dataset) / 8)
    assert rates[: 2 * steps + 1] == approx([0.003 / (1 + 5 * (1 + i / steps)) ** 0.75 for i in [*range(2 * steps), 0]])
