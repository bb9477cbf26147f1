"""Every scenario under every method, and ours among Avalanche's own parts."""

import math
from functools import partial

import pytest
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.benchmarks.utils import AvalancheDataset
from avalanche.benchmarks.utils.transform_groups import TransformGroups
from avalanche.core import SupervisedPlugin
from avalanche.evaluation.metrics import accuracy_metrics, loss_metrics
from avalanche.logging import InteractiveLogger
from avalanche.training import AGEM, Cumulative, Naive
from avalanche.training.plugins import EvaluationPlugin, EWCPlugin, ReplayPlugin
from pytest import approx
from torch import nn
from torch.utils.data import TensorDataset

from ce4l_avalanche import InputError, training
from ce4l_avalanche.benchmarks import Acceleration
from ce4l_avalanche.benchmarks.streams import task_order
from ce4l_avalanche.engine.loading import samples_behind
from ce4l_avalanche.evaluation import ce4l_metrics
from ce4l_avalanche.models import AdaptedModel

from helpers import METHODS, SCENARIOS, make, run_stream, same, weights

STOCK = {
    "Cumulative": Cumulative,
    "ReplayPlugin": lambda **options: Naive(plugins=[ReplayPlugin(6)], **options),
    "EWCPlugin": lambda **options: Naive(plugins=[EWCPlugin(1.0)], **options),
    "AGEM": partial(AGEM, patterns_per_exp=4, sample_size=12),
}
EVERY = [
    (s, m) for s in SCENARIOS for m in METHODS | STOCK if m != "horizon" or s not in ("qa", "grounding", "moments")
]


def check_pair(data, scenario, method, **options):
    benchmark = SCENARIOS[scenario](data, tasks=["b", "a"])
    strategy = make((METHODS | STOCK)[method], benchmark, epochs=2 if scenario == "segmentation" else 1, **options)
    before = weights(strategy.model)
    scores = run_stream(strategy, benchmark)["scores"]["test_ego"]
    assert not same(before, {name: value.cpu() for name, value in weights(strategy.model).items()})
    assert list(scores) == [metric.name for metric in benchmark.metrics]
    for entry in scores.values():
        assert [len(row) for row in entry["matrix"]] == [2] * (1 if method == "joint" else 2)
        assert entry["final"] == approx(sum(entry["matrix"][-1]) / 2)
        assert 0 <= entry["pooled"] <= 100 and 0 <= entry["label_only"] <= 100


@pytest.mark.parametrize(("scenario", "method"), EVERY)
def test_every_scenario_under_every_method(data, scenario, method):
    check_pair(data, scenario, method)


@pytest.mark.gpu
@pytest.mark.parametrize("method", METHODS)
def test_every_method_on_a_gpu(data, method):
    for scenario in SCENARIOS:
        if (scenario, method) in EVERY:
            check_pair(data, scenario, method, device="cuda")


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize(
    "option", ["bf16", *(pytest.param(o, marks=pytest.mark.gpu) for o in ("resident", "fused", "compile"))]
)
def test_acceleration_barely_moves_the_loss(data, scenario, option):
    losses, device = [], "cuda" if torch.cuda.is_available() else "cpu"
    for acceleration in (Acceleration(), Acceleration(**{option: True})):
        torch.manual_seed(0)
        benchmark = SCENARIOS[scenario](data)
        benchmark.criterion.acceleration = acceleration
        strategy = make(training.VISTA, benchmark, device=device)
        losses.append(strategy.train(benchmark.train_stream[:2])["loss/train"])
        strategy.eval(benchmark.test_ego_stream)
    assert losses[1] == approx(losses[0], rel=0.1)


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_scores_do_not_depend_on_the_evaluation_batch_size(data, scenario):
    benchmark = SCENARIOS[scenario](data)
    for experience in benchmark.test_ego_stream:  # Longer experiences, so that segmentation has batches to pad.
        experience._dataset = experience.dataset.concat(benchmark.test_exo_stream[0].dataset)
    strategy, found = make(training.VISTA, benchmark, epochs=2), []
    strategy.train(benchmark.train_stream)
    for strategy.eval_mb_size in (1, 5, 64):
        strategy.eval(benchmark.test_ego_stream)
        found.append(strategy.evaluator.results()["scores"])
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize("scenario", ["segmentation", "recognition", "skill_tl"])
def test_batched_loading_equals_avalanches(data, scenario):
    benchmark, found = SCENARIOS[scenario](data), []
    for fast in (True, False):
        if not fast:
            benchmark.criterion.before_eval_exp = lambda strategy: None
        torch.manual_seed(0)
        strategy = make(STOCK["ReplayPlugin"], benchmark)
        strategy.model.noise = 0
        strategy.train(benchmark.train_stream)
        # A filter's bias cancels in the softmax, so Adam follows nothing but rounding noise there.
        found.append({name: value for name, value in weights(strategy.model).items() if "attention" not in name})
    torch.testing.assert_close(*found, atol=1e-4 * (scenario == "skill_tl"), rtol=0)


def test_batched_loading_never_skips_a_transform(data):
    dataset = SCENARIOS["recognition"](data).train_stream[0].dataset
    assert samples_behind([dataset, dataset.subset([2, 1]).concat(dataset)])
    assert not samples_behind([AvalancheDataset([dataset], transform_groups=TransformGroups({"train": torch.neg}))])
    assert not samples_behind([dataset.replace_current_transform_group(lambda x, y: (-x, y))])


def test_the_schedule_of_the_relation_network(data):
    class Rates(SupervisedPlugin, list):
        def after_update(self, strategy, **kwargs):
            self.append(strategy.optimizer.param_groups[0]["lr"])

    benchmark, rates = SCENARIOS["planning"](data), Rates()
    make(Naive, benchmark, epochs=2, batch=8, plugins=[rates]).train(benchmark.train_stream[:2])
    steps = math.ceil(len(benchmark.train_stream[0].dataset) / 8)
    assert rates[: 2 * steps + 1] == approx([0.003 / (1 + 5 * (1 + i / steps)) ** 0.75 for i in [*range(2 * steps), 0]])


def test_metrics_in_your_own_evaluator_keep_the_streams_apart(own):
    class Constant(nn.Linear):
        def forward(self, x):
            return torch.eye(9)[0].expand(len(x), 9) + 0 * self.bias

    lines = (own / "segments.csv").read_text().splitlines()
    (own / "segments.csv").write_text("\n".join(line for line in lines if not ("exo2" in line and "step_0" in line)))
    benchmark, model = SCENARIOS["recognition"](own, tasks=["a", "b", "c"]), Constant(1, 1)
    metrics = ce4l_metrics(benchmark)
    evaluator = EvaluationPlugin(metrics, loss_metrics(epoch=True), loggers=[InteractiveLogger()])
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    strategy = Naive(
        model=model, optimizer=optimizer, train_mb_size=16, evaluator=evaluator, eval_every=1, train_epochs=2
    )
    for experience in benchmark.train_stream:
        strategy.train(experience, eval_streams=[benchmark.test_ego_stream, benchmark.test_exo_stream])
    ego, exo = (metrics[0].result()[stream]["top1"] for stream in ("test_ego", "test_exo"))
    assert (ego["matrix"], exo["matrix"]) == ([[approx(100 / 3), 0, 0]] * 3, [[0, 0, 0]] * 3)
    assert [entry[name] for entry in (ego, exo) for name in ("forgetting", "forward_transfer")] == [0] * 4


def test_periodic_evaluation_sees_the_fitted_router(data):
    benchmark = SCENARIOS["recognition"](data)
    strategy = make(training.VISTA, benchmark, epochs=3, eval_every=1)
    strategy.train(benchmark.train_stream, eval_streams=[benchmark.test_ego_stream])
    periodic = strategy.evaluator.results()
    strategy.eval(benchmark.test_ego_stream)
    assert periodic == strategy.evaluator.results()


@pytest.mark.parametrize("plugin", ["VISTAPlugin", "SPromptPlugin", "HorizonPlugin", "DERppPlugin"])
def test_our_plugins_on_a_plain_benchmark_and_your_own_model(plugin):
    centres = 3 * torch.randn(4, 20)

    def dataset():
        y = torch.arange(4).repeat(40)
        data = TensorDataset(centres[y] + 0.3 * torch.randn(160, 20), y)
        data.targets = y.tolist()
        return data

    benchmark = nc_benchmark(dataset(), dataset(), n_experiences=2, task_labels=False, seed=0)
    model = AdaptedModel(nn.Sequential(nn.Linear(20, 48), nn.BatchNorm1d(48)), nn.Linear(48, 4), width=48)
    strategy = Naive(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.02),
        train_mb_size=16,
        train_epochs=10,
        plugins=[getattr(training, plugin)(**{"top_k": 1, "rank": 2} if plugin == "VISTAPlugin" else {})],
        evaluator=EvaluationPlugin(accuracy_metrics(stream=True)),
    )
    strategy.train(benchmark.train_stream[0])
    encoder = weights(model.encoder)
    strategy.train(benchmark.train_stream[1])
    assert strategy.eval(benchmark.test_stream)["Top1_Acc_Stream/eval_phase/test_stream/Task000"] > 0.9
    assert same(encoder, weights(model.encoder)) == (plugin != "DERppPlugin")


def test_an_unwrapped_model_gets_advice(data):
    model = nn.Linear(2, 2)
    strategy = training.VISTA(model=model, optimizer=torch.optim.SGD(model.parameters(), 0.1))
    with pytest.raises(InputError, match="AdaptedModel"):
        strategy.train(SCENARIOS["recognition"](data).train_stream[0])


def test_task_orders():
    assert [task_order(list("1345"), seed) for seed in (0, 1, 42)] == [list("4531"), list("5413"), list("3514")]
    assert task_order(list("12345678"), 2) == list("52734861")
    for count in range(3, 9):
        assert len({tuple(task_order(list("abcdefgh"[:count]), seed)) for seed in range(3)}) == 3
    assert task_order(["only"], 2) == ["only"]
