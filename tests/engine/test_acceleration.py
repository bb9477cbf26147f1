"""The speed-ups act, and leave the results nearly as they were."""

import pytest
import torch
from pytest import approx

from ce4l_avalanche import training
from ce4l_avalanche.benchmarks import Acceleration

from helpers import SCENARIOS, make


@pytest.mark.parametrize("scenario", SCENARIOS)
@pytest.mark.parametrize(
    "option", ["bf16", *(pytest.param(o, marks=pytest.mark.gpu) for o in ("resident", "fused", "compile"))]
)
@pytest.mark.slow
def test_acceleration_barely_moves_the_loss(data, scenario, option):
    losses, device = [], "cuda" if torch.cuda.is_available() else "cpu"
    for acceleration in (Acceleration(), Acceleration(**{option: True})):
        torch.manual_seed(0)
        benchmark = SCENARIOS[scenario](data, **{"lr": 0.02} if scenario == "planning" else {})
        benchmark.criterion.acceleration = acceleration
        strategy = make(training.VISTA, benchmark, device=device)
        losses.append(strategy.train(benchmark.train_stream[:2])["loss/train"])
        strategy.eval(benchmark.test_ego_stream)
    assert losses[1] == approx(losses[0], rel=0.1)
    acted = {
        "bf16": losses[1] != losses[0],
        "resident": benchmark.samples.resident is not None,
        "fused": strategy.optimizer.param_groups[0].get("fused"),
        "compile": strategy.model.head._compiled_call_impl is not None,
    }
    assert acted[option]
