"""Each method's mechanism."""

import pytest
import torch
from avalanche.benchmarks.utils.data_attribute import TaskLabels
from avalanche.core import SupervisedPlugin
from avalanche.training import Naive
from pytest import approx
from torch.nn import functional as F

from ce4l_avalanche import InputError
from ce4l_avalanche.experiment.store.upgrades import upgrade_checkpoint
from ce4l_avalanche.training import ER, EWC, VISTA, DERpp, L2PPlugin, LwF, SPrompt, VISTAPlugin

from helpers import METHODS, SCENARIOS, make, run_stream, same, weights


class Spy(SupervisedPlugin):
    """Records each step's batch, and the loss that the method added to the scenario's."""

    def __init__(self):
        super().__init__()
        self.steps = []

    def before_backward(self, strategy, **kwargs):
        extra = strategy.loss.item() - strategy.criterion().item()
        self.steps.append((strategy.mb_x, strategy.mb_y, strategy.mb_output, extra))


def second_task(kind, benchmark, **options):
    spy = Spy()
    strategy = make(kind, benchmark, plugins=[spy], **options)
    strategy.train(benchmark.train_stream[0])
    spy.steps.clear()
    return strategy, spy


def test_er_replays_one_step_in_five_at_batch_size_one(data):
    benchmark = SCENARIOS["segmentation"](data, tasks=["a", "b", "c"])
    strategy, spy = second_task(ER, benchmark, epochs=10)
    strategy.train(benchmark.train_stream[1])
    assert [bool(y.max() < 3) for _, y, *_ in spy.steps] == [False, False, False, False, True] * 8


def test_er_replaces_a_fifth_of_each_batch_and_shares_its_memory_equally(data):
    benchmark = SCENARIOS["recognition"](data, tasks=["a", "b", "c"])
    strategy, spy = second_task(ER, benchmark, batch=20)
    strategy.train(benchmark.train_stream[1])
    assert [(len(y), int((y < 3).sum())) for _, y, *_ in spy.steps] == [(20, 4), (20, 4), (8, 1)]
    strategy.train(benchmark.train_stream[2])
    assert [len(kept) for kept in strategy.method.buffer.datasets()] == [10, 10, 9]  # round(0.2 * 144)


def test_derpp_adds_the_distance_to_each_samples_own_stored_output(data):
    benchmark = SCENARIOS["recognition"](data, tasks=["a", "b", "c"])
    strategy, spy = second_task(DERpp, benchmark, batch=20)
    teachers = []
    for experience in benchmark.train_stream[1:]:
        teachers.append(benchmark.make_model().eval())
        teachers[-1].load_state_dict(strategy.model.state_dict())
        spy.steps.clear()
        strategy.train(experience)
    for x, y, output, extra in spy.steps:
        old = y < 6
        targets = torch.cat([teachers[label // 3](sample[None]) for sample, label in zip(x[old], y[old], strict=True)])
        assert extra == approx(0.5 * F.mse_loss(output[old], targets).item(), abs=1e-5)


@pytest.mark.parametrize("scenario", ["segmentation", "skill", "anticipation"])
def test_derpp_keeps_the_scenarios_loss(data, scenario):
    benchmark = SCENARIOS[scenario](data)
    strategy, spy = second_task(DERpp, benchmark, weight=0.0, epochs=3)
    strategy.train(benchmark.train_stream[1])
    assert {extra for *_, extra in spy.steps} == {0}


@pytest.mark.parametrize("kind", [EWC, LwF])
def test_penalty_is_zero_at_the_snapshot_and_positive_away_from_it(data, kind):
    benchmark = SCENARIOS["association"](data)  # It has no dropout.
    strategy, spy = second_task(kind, benchmark, weight=100.0)
    strategy.train(benchmark.train_stream[1])
    assert spy.steps[0][-1] == 0
    assert min(extra for *_, extra in spy.steps[1:]) > 0


def test_ewc_penalty_by_hand(data):
    benchmark = SCENARIOS["recognition"](data)
    strategy, _ = second_task(EWC, benchmark, batch=48, weight=6.0)
    model, dataset = strategy.model.eval(), benchmark.train_stream[0].dataset
    x, y, _ = dataset.collate_fn([dataset[i] for i in range(48)])
    fisher = sum(g.square().sum() for g in torch.autograd.grad(F.cross_entropy(model(x), y), list(model.parameters())))
    for parameter in model.parameters():
        parameter.data += 2
    strategy.loss = torch.zeros(())
    strategy.method.before_backward(strategy)
    assert strategy.loss.item() == approx(6 / 2 * fisher.item() * 2**2, rel=1e-4)


def test_ewc_reads_only_its_batches(data):
    benchmark, calls = SCENARIOS["recognition"](data), []
    strategy = make(EWC, benchmark, batch=4, batches=5)
    strategy.model.register_forward_hook(lambda model, *_: calls.append(model.training))
    strategy.train(benchmark.train_stream[0])
    assert calls == [True] * 12 + [False] * 5


@pytest.mark.parametrize("kind", [VISTA, SPrompt])
@pytest.mark.parametrize("scenario", ["segmentation", "skill", "planning", "association"])
def test_only_the_new_adapter_trains(data, kind, scenario):
    benchmark = SCENARIOS[scenario](data)
    strategy = make(kind, benchmark, epochs=3)
    untrained = weights(strategy.model)
    strategy.train(benchmark.train_stream[0])
    assert strategy.model.slot.adapters[0].alpha != 0
    assert not same(untrained, {name: strategy.model.state_dict()[name] for name in untrained})
    for experience in benchmark.train_stream[1:]:
        before = weights(strategy.model)
        strategy.train(experience)
        *_, previous, new = strategy.model.slot.adapters
        assert same(before, {name: strategy.model.state_dict()[name] for name in before})
        assert not any(map(torch.equal, previous.parameters(), new.parameters()))
        assert torch.allclose(previous.down.weight, new.down.weight, atol=0.1)  # It started as a copy.


def test_l2p_trains_head_keys_and_adapters_on_every_task(data):
    benchmark = SCENARIOS["recognition"](data)
    strategy, spy = second_task(METHODS["l2p"], benchmark, epochs=2)
    before = weights(strategy.model)
    strategy.train(benchmark.train_stream[1])
    changed = {name for name, value in strategy.model.state_dict().items() if not torch.equal(value, before[name])}
    assert {"head.last.weight", "slot.keys", "slot.usage", "slot.adapters.0.alpha"} <= changed
    assert len(strategy.model.slot.adapters) == 3 and min(extra for *_, extra in spy.steps) > 0


@pytest.mark.parametrize("scenario", ["segmentation", "recognition", "planning", "skill_rn"])
def test_the_oracle_forgets_exactly_nothing(data, scenario):
    benchmark = SCENARIOS[scenario](data)
    found = run_stream(make(VISTA, benchmark, epochs=4, router="oracle"), benchmark)
    assert {entry["forgetting"] for entry in found["scores"]["test_ego"].values()} == {0}
    assert found["router"]["test_ego"]["accuracy"] == 100


@pytest.mark.parametrize("method", METHODS)
def test_task_labels_at_evaluation_change_no_prediction(data, method):
    benchmark, outputs = SCENARIOS["recognition"](data), []
    strategy = make(METHODS[method], benchmark, epochs=2)
    strategy.train(benchmark.train_stream)
    strategy.model.register_forward_hook(lambda _, x, output: outputs.append(output))
    strategy.eval(benchmark.test_ego_stream)
    for number, experience in enumerate(benchmark.test_ego_stream):
        wrong = (number + 1) % 3
        labels = TaskLabels([wrong] * len(experience.dataset))
        experience._dataset = experience.dataset.update_data_attribute("targets_task_labels", labels)
        experience.current_experience, experience.task_labels, experience.task_name = (
            wrong,
            [wrong],
            benchmark.tasks[wrong],
        )
    strategy.eval(benchmark.test_ego_stream)
    assert torch.equal(torch.cat(outputs[:3]), torch.cat(outputs[3:]))


def test_the_plugin_in_naive_equals_the_strategy(data):
    benchmark, found = SCENARIOS["skill"](data), []
    for kind, options in ((VISTA, {"rank": 3}), (Naive, {"plugins": [VISTAPlugin(rank=3)]})):
        torch.manual_seed(0)
        strategy = make(kind, benchmark, epochs=2, **options)
        strategy.train(benchmark.train_stream)
        found.append(weights(strategy.model))
    assert same(*found)


def test_two_adapter_methods_or_a_misspelt_argument_are_refused(data):
    benchmark = SCENARIOS["recognition"](data)
    with pytest.raises(InputError, match="another method"):
        make(VISTA, benchmark, plugins=[L2PPlugin()]).train(benchmark.train_stream[0])
    with pytest.raises(TypeError, match="gama"):
        make(VISTA, benchmark, gama=3)


def test_derpp_on_skill_stores_the_mean_of_the_branches(data):
    benchmark = SCENARIOS["skill"](data)
    strategy = make(DERpp, benchmark, mem_size=2)
    strategy.train(benchmark.train_stream[0])
    entry = strategy.method.buffer[0]
    x, *_ = benchmark.train_stream[0].dataset[entry.index]
    filters = strategy.model.eval()(x).filters[0]
    assert torch.stack(entry.outputs).tolist() == approx(filters.mean((1, 2)).tolist())

    released = {"identity": {}, "plugins": [["DERppPlugin", strategy.method.buffer.state_dict()]], "metrics": []}
    ((_, saved),) = upgrade_checkpoint(released, 1)["plugins"]
    strategy.method.load_state_dict(saved, strategy, benchmark.train_stream)
    assert not strategy.method.average_branches
