"""BatchNorm on a batch of one."""

import pytest
from torch import nn

from helpers import OURS, SCENARIOS, make


class Normed(nn.Sequential):
    def __init__(self, width, outputs):
        super().__init__(nn.BatchNorm1d(5), nn.Flatten(), nn.BatchNorm1d(5 * width), nn.Linear(5 * width, outputs))


@pytest.mark.parametrize("method", ["finetune", "er", "lwf"])
def test_a_last_batch_of_one_trains_on_the_running_statistics(even_data, method):
    benchmark = SCENARIOS["recognition"](even_data, head=Normed)
    strategy = make(OURS[method], benchmark, batch=47)
    strategy.train(benchmark.train_stream)
    over_time, _, flat, _ = strategy.model.head
    assert (strategy.clock.train_iterations, over_time.num_batches_tracked, flat.num_batches_tracked) == (4, 4, 2)
    assert flat.training and not flat._forward_pre_hooks
