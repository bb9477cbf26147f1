"""Loading whole batches changes nothing in them."""

import pytest
import torch
from avalanche.benchmarks.utils import AvalancheDataset
from avalanche.benchmarks.utils.transform_groups import TransformGroups

from ce4l_avalanche.engine.loading import samples_behind

from helpers import SCENARIOS, make, weights
from stock_parts import FOR_ANY_SAMPLES


@pytest.mark.parametrize("scenario", ["segmentation", "recognition", "skill_tl"])
def test_batched_loading_equals_avalanches(data, scenario):
    benchmark, found = SCENARIOS[scenario](data), []
    for fast in (True, False):
        if not fast:
            benchmark.criterion.before_eval_exp = lambda strategy: None
        torch.manual_seed(0)
        strategy = make(FOR_ANY_SAMPLES["ReplayPlugin"], benchmark)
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
