"""Our methods on a plain Avalanche benchmark, with a model of the user's."""

import pytest
import torch
from avalanche.benchmarks import nc_benchmark
from avalanche.evaluation.metrics import accuracy_metrics
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin
from torch import nn
from torch.utils.data import TensorDataset

from ce4l_avalanche import InputError, training
from ce4l_avalanche.models import AdaptedModel

from helpers import SCENARIOS, same, weights


@pytest.mark.parametrize("plugin", ["VISTAPlugin", "SPromptPlugin", "HorizonPlugin", "DERppPlugin"])
@pytest.mark.slow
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
