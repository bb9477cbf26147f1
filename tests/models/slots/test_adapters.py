"""The savings of the routed adapters give what the plain way gives, and do less work."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from ce4l_avalanche.evaluation import figures
from ce4l_avalanche.models.base import Features
from ce4l_avalanche.models.slots.adapters import RoutedAdapters
from ce4l_avalanche.models.slots.routers import ROUTERS, distances_to, fit_subspace, residual
from ce4l_avalanche.training import VISTA

from helpers import SCENARIOS, make


def test_subspaces_of_unequal_rank_together_equal_each_alone():
    tasks = [fit_subspace(torch.randn(count, 12, dtype=torch.double) + count, 5) for count in (1, 3, 40)]
    query = torch.randn(7, 2, 12, dtype=torch.double)
    alone = torch.stack([residual(task, query) for task in tasks], -1)
    torch.testing.assert_close(distances_to(ROUTERS["subspace"], tasks)(query), alone)


def slot_of(tasks):
    slot = RoutedAdapters(width=32, bottleneck=64, router="cosine", size=1, gamma=10, top_k=2, weighted=True, chunks=1)
    for number in range(tasks):
        slot.add_task(str(number))
        slot.adapters[-1].alpha.data.normal_()
        slot.fit_next(torch.randn(9, 32))
    return slot.eval()


def test_mixing_costs_the_chosen_adapters():
    flops, batch = [], Features(torch.randn(16, 5, 32))
    for tasks in (2, 40):
        slot = slot_of(tasks)
        slot.hold()
        with torch.no_grad(), FlopCounterMode(display=False) as counter:
            slot(batch)
        flops.append(counter.get_total_flops())
    assert flops == [16 * 5 * 2 * (2 * 2 * 32 * 64)] * 2  # Each row: two adapters of two products.


@torch.no_grad()
def test_what_an_evaluation_holds_never_outlives_its_weights(data):
    slot, other, batch = slot_of(3), slot_of(3), Features(torch.randn(4, 5, 32))
    plain = slot(batch).values
    slot.hold()
    assert torch.equal(slot(batch).values, plain)
    slot.load_state_dict(other.state_dict())
    assert torch.equal(slot(batch).values, other(batch).values)
    slot.add_task("new")
    assert all(tensor.dtype == torch.double for tensor in slot.double().state_dict().values())
    assert all(tensor.is_shared() for tensor in slot.share_memory().state_dict().values())

    benchmark = SCENARIOS["recognition"](data)
    strategy = make(VISTA, benchmark)
    with torch.enable_grad():
        strategy.train(benchmark.train_stream[0])
    strategy.eval(benchmark.test_ego_stream)
    strategy.model.slot.adapters[0].alpha.zero_()
    features = Features(torch.randn(2, 5, 12))
    assert torch.equal(strategy.model.slot.eval()(features).values, features.values)


def test_the_routers_picture_of_many_tasks_is_one_map():
    names = [f"task {number}" for number in range(50)]
    plot, _ = figures.residual_plot({name: torch.rand(6, 50).numpy() for name in names}, names, "").axes
    assert plot.images[0].get_array().shape == (50, 50) and len(plot.get_xticks()) <= 20
