"""Our metrics among Avalanche's own parts."""

import pytest
import torch
from avalanche.evaluation.metrics import loss_metrics
from avalanche.logging import InteractiveLogger
from avalanche.training import Naive
from avalanche.training.plugins import EvaluationPlugin
from pytest import approx
from torch import nn

from ce4l_avalanche import training
from ce4l_avalanche.evaluation import ce4l_metrics

from helpers import SCENARIOS, make


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.slow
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
